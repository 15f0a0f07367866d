! MPI_Alloc_mem with hints, and MPI_Win_allocate, from `use mpi`, or with -DF08 from `use mpi_f08`.
program memory
#ifdef F08
   use mpi_f08
#else
   use mpi
#endif
   use iso_c_binding
   implicit none
#ifdef F08
   type(MPI_Info) :: info
   type(MPI_Win) :: window
#else
   integer :: info, window
#endif
   integer(MPI_ADDRESS_KIND), parameter :: bytes = 4000, place = 2
   integer(MPI_ADDRESS_KIND) :: flavor
   logical :: found
   type(c_ptr) :: address
   integer, pointer :: block(:), shared(:)
   integer :: error, rank

   call MPI_Init(error)
   call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
   call MPI_Info_create(info, error)
   call MPI_Info_set(info, "mpool_hints", "mpool=system,size=1M", error)
   call MPI_Alloc_mem(bytes, info, address, error)
   call c_f_pointer(address, block, [1000])
   block = rank + 7

   call MPI_Win_allocate(bytes, 4, MPI_INFO_NULL, MPI_COMM_WORLD, address, window, error)
   call c_f_pointer(address, shared, [1000])
   call MPI_Win_fence(0, window, error)
   call MPI_Put(block, 1, MPI_INTEGER, 1 - rank, place, 1, MPI_INTEGER, window, error)
   call MPI_Win_fence(0, window, error)
   if (shared(3) /= 8 - rank) error stop "the value did not arrive"
   call MPI_Win_get_attr(window, MPI_WIN_CREATE_FLAVOR, flavor, found, error)
   if (.not. found .or. flavor /= MPI_WIN_FLAVOR_ALLOCATE) error stop "the flavor is wrong"
   call MPI_Win_free(window, error)
   call MPI_Free_mem(block, error)
   call MPI_Info_free(info, error)
   call MPI_Finalize(error)
   print *, "all as expected"
end program
