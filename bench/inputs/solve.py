"""Solves Poisson's equation on a square with PETSc's conjugate gradients and multigrid."""

import numpy
from petsc4py import PETSc

SIDE = 700

matrix = PETSc.Mat().createAIJ(SIDE * SIDE, nnz=5)
rows = numpy.arange(*matrix.getOwnershipRange(), dtype=PETSc.IntType)
columns = rows[:, None] + numpy.array([-SIDE, -1, 0, 1, SIDE], dtype=PETSc.IntType)
inside = (columns >= 0) & (columns < SIDE * SIDE)
starts = numpy.concatenate(([0], inside.sum(axis=1).cumsum())).astype(PETSc.IntType)
matrix.setValuesCSR(starts, columns[inside], numpy.where(columns == rows[:, None], 4.0, -1.0)[inside])
matrix.assemble()

solution, sources = matrix.createVecs()
sources.set(1)
solver = PETSc.KSP().create()
solver.setOperators(matrix)
solver.setType("cg")
solver.getPC().setType("gamg")
solver.solve(sources, solution)
PETSc.Sys.Print(f"result {solver.getIterationNumber()} {solution.norm():.6e}")
