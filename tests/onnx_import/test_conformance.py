"""Samples of three longer runs, each of which is a command: see the modules that they come from."""

import pytest

from tests.onnx_import import node_tests, random_nodes, round_trips

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")

PASSING = """affine_grid_2d attention_3d_gqa_causal center_crop_pad_crop_and_pad col2im_pads
    compress_1 cumprod_1d_reverse_exclusive dft_irfft dynamicquantizelinear gemm_linear_vector_bias
    gathernd_example_int32_batch_dim1 if logsoftmax_small_log_probability_float32_axis_0 loop11
    maxunpool_export_with_output_shape onehot_negative_indices qlinearconv reversesequence_time
    resize_downsample_sizes_cubic_antialias resize_tf_crop_and_resize scan9_sum scatternd_mean
    stft_with_window tensorscatter_circular unique_not_sorted_without_axis
    cast_FLOAT_to_FLOAT8E4M3FN cast_no_saturate_FLOAT_to_FLOAT8E5M2 quantizelinear_int4"""


@pytest.mark.parametrize("name", PASSING.split())
def test_a_node_test_passes(name):
    assert node_tests.outcome(node_tests.all_cases()[f"test_{name}"]) == ("passes", "")


@pytest.mark.parametrize(("backend", "step"), [("numpy", 23), ("cpu", 251)])
def test_node_tests_are_right_or_refused(backend, step):
    cases = list(filter(node_tests.is_ordinary, node_tests.all_cases().values()))[::step]
    verdicts = {case.name: node_tests.outcome(case, backend)[0] for case in cases}
    assert [name for name, verdict in verdicts.items() if verdict == "wrong"] == []
    assert list(verdicts.values()).count("passes") >= 0.85 * len(cases)


@pytest.mark.parametrize(
    "name",
    """attention_4d_causal_fp16 attention_4d_causal_fp16_expanded dft_inverse
    logsoftmax_small_log_probability_float16_axis_0_expanded""".split(),  # noqa: SIM905
)
def test_a_disputed_node_test_gives_what_its_graph_does(name):
    assert node_tests.outcome(node_tests.all_cases()[f"test_{name}"])[0] == "disputed"


def test_an_operator_without_a_rule_is_refused_by_name():
    verdict, reason = node_tests.outcome(node_tests.all_cases()["test_det_2d"])
    assert verdict == "refused"
    assert "Det: opgraph has no rule for it" in reason


@pytest.mark.parametrize("family", random_nodes.FAMILIES, ids=lambda family: family.__name__)
def test_random_nodes_agree_with_onnxruntime(family):
    for seed in range(15):
        random_nodes.check(family, seed)


@pytest.mark.parametrize("api", ["Softmax", "Nonzero", "MaxPool", "Randperm"])
def test_an_export_comes_back(api):
    assert set(round_trips.outcomes(f"aclnn{api}", samples=1)) == {("passes", "")}
