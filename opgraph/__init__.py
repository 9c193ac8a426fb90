"""A graph compiler for CANN's aclnn operator APIs."""

from pathlib import Path

if not Path(__file__).with_name("passes").is_dir():  # a checkout without symlinks
    __path__.append(str(Path(__file__).parents[1]))
