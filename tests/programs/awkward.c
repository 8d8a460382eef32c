/* Usage: awkward NAME [COMMAND]. Correct programs that do what tools tend to break on. Each does its thing between two
 * stretches of reductions, and prints what it has seen. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier) */
#include <mpi.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

/* Enough for the log to have to grow. */
enum { kStretch = 5000, kPageBytes = 4096 };

static int rank;
static const char* command;
static unsigned long total;

static void say(const char* what, long number) {
  if (rank == 0) printf("%s %ld\n", what, number);
  fflush(stdout);
}

/* Most are on MPI_COMM_SELF, since each that the ranks share can take a time slice on a busy machine. */
static void reduce(int times) {
  static int calls;
  for (int turn = 0; turn < times; ++turn) {
    unsigned long sum = total * 31 + (unsigned long)rank + 1;
    const int is_shared = ++calls % 100 == 0;
    /* The operation varies, since calls that repeat would take no room in the log. */
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_UNSIGNED_LONG, is_shared || sum % 3 ? MPI_SUM : MPI_MAX,
                  is_shared ? MPI_COMM_WORLD : MPI_COMM_SELF);
    total = sum % 1000003;
  }
}

static void finish(void) {
  reduce(kStretch);
  say("total", (long)total);
  MPI_Finalize();
}

static void nothing(void) {}

static void runs_command(void) {
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 0 && system(command) != 0) MPI_Abort(MPI_COMM_WORLD, 1);
}

static void waits_for_go(void) {
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  say("ready", 0);
  for (int is_set = 0; !is_set; usleep(10000)) {
    is_set = access("go", F_OK) == 0;
    MPI_Allreduce(MPI_IN_PLACE, &is_set, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
  }
}

static void limits_file_size(void) { setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, 1000}); }

static void uses_all_descriptors(void) {
  enum { kLimit = 200 };
  int taken[kLimit];
  int count = 0;
  setrlimit(RLIMIT_NOFILE, &(struct rlimit){kLimit, kLimit});
  while ((taken[count] = dup(1)) >= 0) ++count;
  reduce(2 * kStretch);
  say("descriptors", count);
  while (count > 0) close(taken[--count]);
}

static void report_child(pid_t child) {
  int status = 0;
  waitpid(child, &status, 0);
  say("child", status);
  reduce(10);
}

static void forks_and_execs(void) {
  for (int way = 0; way < 4; ++way) {
    const pid_t child = fork();
    if (child == 0 && way == 0) _exit(3);
    if (child == 0 && way == 1) execlp("sh", "sh", "-c", "exit 4", NULL);
    if (child == 0 && way == 2) raise(SIGTERM);
    if (child == 0) _Exit(5);
    report_child(child);
  }
  const pid_t child = vfork(); /* NOLINT: it is what is being tested. */
  if (child == 0) _exit(6);
  report_child(child);
  finish();
  execlp("true", "true", NULL);
}

static void* reduce_once(void* unused) {
  reduce(1);
  return unused;
}

static void starts_many_threads(void) {
  struct rusage before;
  struct rusage after;
  getrusage(RUSAGE_SELF, &before);
  for (int index = 0; index < 3000; ++index) {
    pthread_t thread = 0;
    pthread_create(&thread, NULL, reduce_once, NULL);
    pthread_join(thread, NULL);
  }
  getrusage(RUSAGE_SELF, &after);
  say("has grown", after.ru_maxrss - before.ru_maxrss > 16384);
}

static volatile sig_atomic_t ticks;
static char* guarded;

static void on_tick(int number) { ticks += number == SIGALRM; }
/* NOLINTNEXTLINE(bugprone-signal-handler): it is a bare system call. */
static void on_fault(int number) { mprotect(guarded, number == SIGSEGV ? kPageBytes : 0, PROT_READ | PROT_WRITE); }
static void tick_every(int microseconds) {
  setitimer(ITIMER_REAL, &(struct itimerval){{0, microseconds}, {0, microseconds}}, NULL);
}

static void handles_signals(void) {
  for (int number = 1; number <= SIGSYS; ++number) {
    struct sigaction action;
    sigaction(number, NULL, &action);
    if (action.sa_handler != SIG_DFL) say("is handled", number);
  }
  say("was default", signal(SIGALRM, on_tick) == SIG_DFL);
  tick_every(200);
  reduce(kStretch);
  while (ticks == 0) pause();
  tick_every(0);
  guarded = mmap(NULL, kPageBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  signal(SIGSEGV, on_fault);
  say("after a fault", ++*(volatile char*)guarded);
}

static struct sigaction earlier;

static void clean_up_and_pass_on(int number) {
  if (earlier.sa_handler != SIG_DFL) {
    earlier.sa_handler(number);
    return;
  }
  signal(number, SIG_DFL);
  raise(number);
}

static void passes_a_signal_on(void) {
  if (rank != 1) return;
  sigaction(SIGTERM, &(struct sigaction){.sa_handler = clean_up_and_pass_on}, &earlier);
  raise(SIGTERM);
}

static void die_of_it(int number) { _exit(number); }

static void handles_bus_errors(void) {
  signal(SIGBUS, die_of_it);
  runs_command();
}

static sigjmp_buf landing;

static void jump(int number) { siglongjmp(landing, number); }

/* A call on MPI_COMM_SELF leaves nothing half done in the library. */
static void jumps_out_of_calls(void) {
  static volatile int jumps;
  if (sigsetjmp(landing, 1) != 0) ++jumps;
  for (int one = 1, sum = 0, calls = 0; jumps < 300; ++calls) {
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_SELF);
    if (calls != 1) continue;
    signal(SIGALRM, jump);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 50}}, NULL);
  }
}

static void finishes_during_exit(void) {
  atexit(finish);
  exit(0);
}

static void skips_exit_handlers(void) {
  finish();
  _exit(0);
}

#define SCENARIO(name) \
  { #name, name }

static const struct {
  const char* name;
  void (*run)(void);
} scenarios[] = {
    SCENARIO(nothing),
    SCENARIO(runs_command),
    SCENARIO(waits_for_go),
    SCENARIO(limits_file_size),
    SCENARIO(uses_all_descriptors),
    SCENARIO(forks_and_execs),
    SCENARIO(starts_many_threads),
    SCENARIO(handles_signals),
    SCENARIO(passes_a_signal_on),
    SCENARIO(handles_bus_errors),
    SCENARIO(jumps_out_of_calls),
    SCENARIO(finishes_during_exit),
    SCENARIO(skips_exit_handlers),
};

int main(int argc, char** argv) {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  command = argv[2];
  reduce(100);
  for (size_t index = 0; index < sizeof scenarios / sizeof *scenarios; ++index) {
    if (strcmp(argv[1], scenarios[index].name) != 0) continue;
    scenarios[index].run();
    finish();
    return 0;
  }
  return 1;
}
