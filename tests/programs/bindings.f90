! Usage: bindings [--fixed]. Compiled with -DHEADER, -DMODULE or -DF08. Rank 1 reduces with another operation.
program bindings
#if defined(F08)
  use mpi_f08
#elif defined(MODULE)
  use mpi
#endif
  implicit none
#if defined(HEADER)
  include 'mpif.h'
#endif
#if defined(F08)
  type(MPI_Op) :: operation
  type(MPI_Request) :: request
#else
  integer :: operation, request
#endif
  integer :: rank, error, sent(2), received(2)
  double precision :: total(2)

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  sent = rank
  total = 1
  call MPI_Irecv(received, 2, MPI_INTEGER, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, request, error)
  call MPI_Send(sent, 2, MPI_INTEGER, mod(rank + 1, 3), 0, MPI_COMM_WORLD, error)
  call MPI_Wait(request, MPI_STATUS_IGNORE, error)
  operation = MPI_SUM
  if (rank == 1 .and. command_argument_count() == 0) operation = MPI_MAX
  call MPI_Allreduce(MPI_IN_PLACE, total, 2, MPI_DOUBLE_PRECISION, operation, MPI_COMM_WORLD, error)  ! @fault
  call MPI_Finalize(error)
end program
