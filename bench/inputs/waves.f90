! A wave on a grid: a common block, allocatable arrays, and the temporaries of array syntax.
program waves
   use mpi
   implicit none
   integer, parameter :: side = 1500, steps = 60
   double precision :: speed(side, side), energy
   common /medium/ speed
   double precision, allocatable :: before(:, :), now(:, :), next(:, :)
   integer :: step, rank, error

   call MPI_Init(error)
   call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
   speed = 0.2d0
   allocate (before(side, side), now(side, side), source=0d0)
   now(side/2, side/2) = 1 + rank
   do step = 1, steps
      next = 2*now - before + speed*(cshift(now, 1, 1) + cshift(now, -1, 1) + cshift(now, 1, 2) &
                                     + cshift(now, -1, 2) - 4*now)
      call move_alloc(now, before)
      call move_alloc(next, now)
   end do
   call MPI_Reduce(sum(now**2), energy, 1, MPI_DOUBLE_PRECISION, MPI_SUM, 0, MPI_COMM_WORLD, error)
   if (rank == 0) print "(a, es20.12)", "result ", energy
   call MPI_Finalize(error)
end program
