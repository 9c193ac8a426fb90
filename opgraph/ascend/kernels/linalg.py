"""Systems of linear equations."""

from opgraph.ascend.kernels.table import row

row("TriangularSolve", "", ai_cpu="TriangularSolveAiCPU_MatrixTriangularSolve")
