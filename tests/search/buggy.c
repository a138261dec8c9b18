// Programs that mishandle faults, each at lines that a report must name.
#include <errno.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "tests/search/support.h"

static char page[4096];
static volatile uint32_t sink;

static void die(void) { abort(); }

// Two die from one signal in one function, and two in one helper.
static void crashes(const char* unused) {
  (void)unused;
  struct ibv_context* context = open_first_device();
  struct ibv_pd* pd = ibv_alloc_pd(context);
  sink = pd->handle;  // @no-pd
  struct ibv_mr* mr = ibv_reg_mr(pd, page, sizeof page, 0);
  sink = mr->lkey;  // @no-mr
  struct ibv_comp_channel* channel = ibv_create_comp_channel(context);
  if (channel == NULL) die();  // @no-channel
  if (ibv_create_cq(context, 1, NULL, channel, 0) == NULL) die();  // @no-cq
}

static void fatal_message(void) { abort(); }
static void log_handler(void) { fatal_message(); }
static void log_dispatch(void) { log_handler(); }

static void logs_and_aborts(const char* unused) {
  (void)unused;
  struct ibv_context* context = open_first_device();
  if (ibv_alloc_pd(context) == NULL) log_dispatch();
  if (ibv_create_comp_channel(context) == NULL) log_dispatch();
}

static void exit_quietly(int signal) { _exit(signal != 0); }
static void raise_again(int number) {
  signal(number, SIG_DFL);
  raise(number);
}

static void handled_crashes(const char* how) {
  signal(SIGSEGV, strcmp(how, "exit") == 0 ? exit_quietly : raise_again);
  crashes("");
}

static void hangs(const char* unused) {
  (void)unused;
  struct ibv_context* context = open_first_device();
  if (ibv_alloc_pd(context) == NULL) pause();  // @pauses
  pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&lock);
  if (ibv_create_cq(context, 1, NULL, NULL, 0) != NULL) return;
  pthread_mutex_lock(&lock);  // @locks-twice
}

static void never_starts(const char* unused) {
  (void)unused;
  pause();  // @no-verb
}

static void watches_the_clock(const char* unused) {
  (void)unused;
  open_first_device();
  struct timespec now;
  while (clock_gettime(CLOCK_MONOTONIC, &now) == 0) continue;  // @clock
}

// One bug, which leaks more objects the later it strikes.
static void leaks(const char* unused) {
  (void)unused;
  enum { REGIONS = 4 };
  struct ibv_context* context = open_first_device();
  struct ibv_pd* pd = ibv_alloc_pd(context);  // @leaked-pd
  struct ibv_mr* regions[REGIONS];
  for (int i = 0; i < REGIONS; ++i) {
    regions[i] = ibv_reg_mr(pd, page, sizeof page, 0);  // @failed-mr
    if (regions[i] == NULL) {
      ibv_close_device(context);
      return;
    }
  }
  for (int i = 0; i < REGIONS; ++i) ibv_dereg_mr(regions[i]);
  ibv_dealloc_pd(pd);
  ibv_close_device(context);
}

// It forgets the PD after the failure of the calls that `bugs` names.
static void leaks_after(const char* bugs) {
  struct ibv_context* context = open_first_device();
  struct ibv_pd* pd = ibv_alloc_pd(context);
  struct ibv_cq* cq = ibv_create_cq(context, 1, NULL, NULL, 0);  // @cq-failed
  struct ibv_mr* mr = ibv_reg_mr(pd, page, sizeof page, 0);      // @mr-failed
  const bool forgets = (cq == NULL && strstr(bugs, "cq") != NULL) ||
                       (mr == NULL && strstr(bugs, "mr") != NULL) ||
                       strstr(bugs, "always") != NULL;
  if (mr != NULL) ibv_dereg_mr(mr);
  if (cq != NULL) ibv_destroy_cq(cq);
  if (!forgets) ibv_dealloc_pd(pd);
  ibv_close_device(context);
}

static void frees_twice(const char* unused) {
  (void)unused;
  struct ibv_pd* pd = ibv_alloc_pd(open_first_device());  // @made
  need(pd != NULL);
  if (ibv_reg_mr(pd, page, sizeof page, 0) != NULL) return;
  ibv_dealloc_pd(pd);  // @freed
  ibv_dealloc_pd(pd);  // @freed-again
}

static void wrong_order(const char* then) {
  struct ibv_pd* pd = ibv_alloc_pd(open_first_device());
  need(pd != NULL);
  struct ibv_mr* mr = ibv_reg_mr(pd, page, sizeof page, 0);
  need(mr != NULL);
  const int refused = ibv_dealloc_pd(pd);  // @refused
  need(ibv_dereg_mr(mr) == 0);
  if (refused && strcmp(then, "retry") == 0) need(ibv_dealloc_pd(pd) == 0);
}

static void wrong_order_and_crashes(const char* unused) {
  wrong_order(unused);
  crashes(unused);
}

static bool try_region(struct ibv_pd* pd) {
  return ibv_reg_mr(pd, page, sizeof page, 0) != NULL;
}

// The last of many like calls has another caller.
static void rare_caller(const char* unused) {
  (void)unused;
  struct ibv_pd* pd = ibv_alloc_pd(open_first_device());
  need(pd != NULL);
  for (int i = 0; i < 100; ++i) {
    if (i == 37 && !try_region(pd)) die();  // @rare
    need(try_region(pd));
  }
}

static void ignore_signal(int signal) { (void)signal; }

// It never expects EINTR, which is a bug only if it has a handler.
static void reads_once(const char* habit) {
  const struct sigaction action = {.sa_handler = ignore_signal};
  if (strcmp(habit, "catches") == 0) sigaction(SIGUSR1, &action, NULL);
  struct sockaddr_in self = {.sin_family = AF_INET,
                             .sin_addr = {htonl(INADDR_LOOPBACK)}};
  struct rdma_event_channel* channel = rdma_create_event_channel();
  struct rdma_cm_id* id;
  struct rdma_cm_event* event;
  need(channel != NULL &&
       rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) == 0 &&
       rdma_resolve_addr(id, NULL, (struct sockaddr*)&self, 1000) == 0);
  if (rdma_get_cm_event(channel, &event) != 0 && errno == EINTR) die();
}

// It uses close_device's result, which only a misbehaving driver makes nonzero.
static void trusts_close(const char* unused) {
  (void)unused;
  if (ibv_close_device(open_first_device()) != 0) die();
}

static void aborts_unless(const char* program) {
  const pid_t child = fork();
  if (child == 0) _exit(execl(program, program, NULL));
  int status;
  if (waitpid(child, &status, 0) != child || status != 0) die();
}

int main(int argc, char** argv) {
  const struct mode modes[] = {{"crashes", crashes},
                               {"handled-crashes", handled_crashes},
                               {"logs", logs_and_aborts},
                               {"hangs", hangs},
                               {"never-starts", never_starts},
                               {"clock", watches_the_clock},
                               {"leaks", leaks},
                               {"reads-once", reads_once},
                               {"leaks-after", leaks_after},
                               {"frees-twice", frees_twice},
                               {"wrong-order", wrong_order},
                               {"always", wrong_order_and_crashes},
                               {"rare-caller", rare_caller},
                               {"trusts-close", trusts_close},
                               {"aborts-unless", aborts_unless},
                               {NULL, NULL}};
  return run_mode(modes, argc, argv);
}
