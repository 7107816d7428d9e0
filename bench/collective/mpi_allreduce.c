// The yardstick for `weft bench allreduce`: the same float32 sum, timed the same
// way, with MPI_Allreduce. Prints "BYTES MICROSECONDS" for each size given.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { SAMPLES = 21, MOST_CALLS = 400 };

static int ascending(const void *a, const void *b) {
  double x = *(const double *)a, y = *(const double *)b;
  return (x > y) - (x < y);
}

static double median_microseconds(long bytes, int ranks) {
  int count = (int)(bytes / sizeof(float));
  long calls = (16L << 20) / (bytes + 1);
  calls = calls < 1 ? 1 : calls > MOST_CALLS ? MOST_CALLS : calls;
  float *src = malloc(bytes), *dst = malloc(bytes);
  if (!src || !dst) MPI_Abort(MPI_COMM_WORLD, 1);
  for (int i = 0; i < count; i++) src[i] = (float)(i % 101);

  double times[SAMPLES];
  for (int sample = 0; sample < SAMPLES; sample++) {
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (long call = 0; call < calls; call++) MPI_Allreduce(src, dst, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    times[sample] = (MPI_Wtime() - start) * 1e6 / (double)calls;
  }
  for (int i = 0; i < count; i++)
    if (dst[i] != src[i] * (float)ranks) MPI_Abort(MPI_COMM_WORLD, 1);
  free(src);
  free(dst);
  qsort(times, SAMPLES, sizeof *times, ascending);
  return times[SAMPLES / 2];
}

int main(int argc, char **argv) {
  int rank, ranks;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  for (int i = 1; i < argc; i++) {
    long bytes = atol(argv[i]);
    double own = median_microseconds(bytes, ranks), slowest;
    MPI_Reduce(&own, &slowest, 1, MPI_DOUBLE, MPI_MAX, 0, MPI_COMM_WORLD);
    if (rank == 0) printf("%ld %.3f\n", bytes, slowest);
  }
  return MPI_Finalize();
}
