// NCCL and CUDA scenarios. Usage: program SCENARIO [healthy | SEED]. scenarios.py says what each should yield, and a
// comment with a scenario's name marks a line that its finding must point to.
#include "tests/gpu/job.h"

int main(int argc, char** argv) {
  if (argc < 2 || !scenarios().contains(argv[1])) {
    std::fprintf(stderr, "The first argument must name a scenario\n");
    return 2;
  }
  is_faulty = argc == 2;
  seed = is_faulty ? 0 : static_cast<unsigned>(std::atoi(argv[2]));
  use_device(rank);
  scenarios().at(argv[1])();
}
