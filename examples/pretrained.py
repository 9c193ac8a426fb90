"""Two pretrained models: their outputs against torch's, and what a 910B would launch for them.

Needs torch and transformers, and downloads about 440 MB on its first run.
"""

import numpy as np
import torch
from rich.console import Console
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

import opgraph as og
from opgraph.views.breakdown import by_module, render_modules
from opgraph.views.report import summary

MODELS = {
    "sentence-transformers/all-MiniLM-L6-v2": AutoModel,
    "distilbert/distilgpt2": AutoModelForCausalLM,
}
TEXT = "Most aclnn calls come from PyTorch, and many of them hide a cast or a copy."

console = Console(markup=False, highlight=False, width=150)
for name, loader in MODELS.items():
    model = loader.from_pretrained(name).eval()
    model.config.use_cache = False
    inputs = dict(AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt"))

    graph = og.from_torch(model, inputs)
    result = og.compile(graph)(*inputs.values())[0]

    with torch.no_grad():
        expected = model(**inputs)[0].numpy()
    np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-4)
    console.rule(name)
    console.print(f"Matches torch to within {np.abs(result - expected).max():.1e}.\n")
    costs = og.report(graph)
    for part in *summary(costs), "", *render_modules(by_module(costs)):
        console.print(part)
