"""A NumPy stencil on each rank, written as users do, with temporaries."""

import numpy
from mpi4py import MPI

grid = numpy.random.default_rng(MPI.COMM_WORLD.rank).random((2000, 2000))
for _ in range(40):
    mean = (grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]) / 4
    grid[1:-1, 1:-1] = 0.9 * mean + 0.1 * numpy.sqrt(grid[1:-1, 1:-1])
total = MPI.COMM_WORLD.allreduce(float(grid.sum()))
if MPI.COMM_WORLD.rank == 0:
    print(f"result {total:.6f}")
