// Clocks, timers, signals and chance.
#include <poll.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/select.h>
#include <sys/signalfd.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csetjmp>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <random>
#include <thread>

#include "tests/deterministic/calls.h"

#ifdef __x86_64__
#include <x86intrin.h>

namespace faultline::scenes {
namespace {

std::atomic<int> handled = 0;
std::atomic<pid_t> handler_thread = 0;

void Handle(int signal, int flags) {
  struct sigaction action = {};
  action.sa_handler = [](int) {
    ++handled;
    handler_thread = gettid();
  };
  action.sa_flags = flags;
  sigaction(signal, &action, nullptr);
}

sigset_t Block(int signal) {
  sigset_t set = {};
  sigaddset(&set, signal);
  pthread_sigmask(SIG_BLOCK, &set, nullptr);
  return set;
}

// Whether `millis` have passed since `start`, and hardly more.
bool Took(int64_t start, int64_t millis) {
  const int64_t took = Millis() - start;
  return took >= millis && took <= millis + 2;
}

const Scene kClocks("clocks", [] {
  const int64_t start = Millis();
  const uint64_t cycles = __rdtsc();
  sleep(3600);
  REQUIRE(Took(start, 3'600'000));
  REQUIRE((__rdtsc() - cycles) / 2'000'000'000 == 3600);
  while (Millis() < start + 3'600'050) {
  }
  timespec exact = {};
  timespec_get(&exact, TIME_UTC);
  unsigned cpu = 0;
  std::printf("%ld %ld %ld %llu %d\n", time(nullptr), exact.tv_nsec, clock(),
              __rdtscp(&cpu), sched_getcpu());
});

const Scene kChance("chance", [] {
  std::array<uint64_t, 2> words = {};
  REQUIRE(getrandom(words.data(), sizeof(words[0]), 0) == sizeof(words[0]));
  std::ifstream("/dev/urandom").read(reinterpret_cast<char*>(&words[1]), 8);
  REQUIRE(words[0] != words[1]);
  std::printf("%lx %lx %x %d %p\n", words[0], words[1], std::random_device()(),
              getpid(), static_cast<void*>(&handled));
});

const Scene kTimeouts("timeouts", [] {
  std::array<int, 2> ends = {};
  REQUIRE(pipe(ends.data()) == 0);
  int64_t start = Millis();
  pollfd entry = {ends[0], POLLIN, 0};
  REQUIRE(poll(&entry, 1, 30'000) == 0 && Took(start, 30'000));

  std::thread writer([&] {
    sleep(2);
    REQUIRE(write(ends[1], "x", 1) == 1);
  });
  fd_set readable = {};
  FD_SET(ends[0], &readable);
  timeval limit = {5, 0};
  REQUIRE(select(ends[0] + 1, &readable, nullptr, nullptr, &limit) == 1);
  REQUIRE(FD_ISSET(ends[0], &readable) && limit.tv_sec == 2);
  writer.join();

  const int set = epoll_create1(0);
  epoll_event event = {.events = EPOLLIN | EPOLLET};
  epoll_ctl(set, EPOLL_CTL_ADD, ends[0], &event);
  REQUIRE(epoll_wait(set, &event, 1, -1) == 1);
  start = Millis();
  REQUIRE(epoll_wait(set, &event, 1, 64'000) == 0 && Took(start, 64'000));
});

const Scene kTimers("timers", [] {
  const int timer = timerfd_create(CLOCK_MONOTONIC, 0);
  itimerspec setting = {{1, 0}, {1, 0}};
  int64_t start = Millis();
  timerfd_settime(timer, 0, &setting, nullptr);
  uint64_t ticks = 0;
  REQUIRE(read(timer, &ticks, 8) == 8 && ticks == 1 && Took(start, 1000));
  usleep(3'500'000);
  REQUIRE(read(timer, &ticks, 8) == 8 && ticks == 3);

  // It outlives its first descriptor, and makes one edge until it is read.
  const int copy = dup(timer);
  close(timer);
  const int edges = epoll_create1(0);
  epoll_event edge = {.events = EPOLLIN | EPOLLET};
  epoll_ctl(edges, EPOLL_CTL_ADD, copy, &edge);
  REQUIRE(epoll_wait(edges, &edge, 1, 5000) == 1);
  REQUIRE(epoll_wait(edges, &edge, 1, 4500) == 0);
  REQUIRE(read(copy, &ticks, 8) == 8 && ticks == 5);
  close(copy);

  Handle(SIGALRM, 0);
  start = Millis();
  alarm(7);
  REQUIRE(pause() == -1 && errno == EINTR && Took(start, 7000));

  static std::atomic<int> calls = 0;
  sigevent event = {.sigev_notify = SIGEV_THREAD};
  event.sigev_notify_function = [](sigval) { ++calls; };
  timer_t posix = {};
  REQUIRE(timer_create(CLOCK_REALTIME, &event, &posix) == 0);
  timer_settime(posix, 0, &setting, nullptr);
  usleep(4'500'000);
  REQUIRE(timer_delete(posix) == 0 && calls == 4);
});

const Scene kSignals("signals", [] {
  std::array<int, 2> ends = {};
  REQUIRE(pipe(ends.data()) == 0);
  char byte = 0;
  Handle(SIGALRM, 0);
  alarm(1);
  REQUIRE(read(ends[0], &byte, 1) == -1 && errno == EINTR);
  alarm(2);
  REQUIRE(sleep(10) == 8);

  // With SA_RESTART the read goes on; and the thread that does not block the
  // signal takes it.
  Handle(SIGUSR1, SA_RESTART);
  pid_t reader_id = 0;
  std::thread reader([&] {
    reader_id = gettid();
    REQUIRE(read(ends[0], &byte, 1) == 1);
  });
  Block(SIGUSR1);
  sleep(1);
  kill(getpid(), SIGUSR1);
  sleep(1);
  REQUIRE(handler_thread == reader_id && write(ends[1], "x", 1) == 1);
  reader.join();

  const sigset_t set = Block(SIGUSR2);
  const int signals = signalfd(-1, &set, 0);
  const int events = epoll_create1(0);
  epoll_event event = {.events = EPOLLIN};
  epoll_ctl(events, EPOLL_CTL_ADD, signals, &event);
  const int child = Fork("other", [] {
    for (int i = 0; i < 2; ++i) {
      sleep(5);
      kill(getppid(), SIGUSR2);
    }
    pause();
  });
  signalfd_siginfo info = {};
  REQUIRE(epoll_wait(events, &event, 1, -1) == 1);
  REQUIRE(read(signals, &info, sizeof(info)) == sizeof(info));
  REQUIRE(sigwaitinfo(&set, nullptr) == SIGUSR2);
  kill(child, SIGTERM);
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child && WTERMSIG(status) == SIGTERM);
});

// Loops that only tick, beside a slower ticker, and at the end beside a timer.
const Scene kTicks("ticks", [] {
  JoinRun();
  const auto nanos = [] {
    timespec now = {};
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1'000'000'000 + now.tv_nsec;
  };
  std::atomic<int64_t> turns = 0;
  std::thread slower([&] {
    for (int i = 0; i < 5; ++i) {
      usleep(30'000);
      std::printf("%ld turns at %ld\n", turns.load(), nanos());
    }
  });
  for (const int64_t end = nanos() + 50'000'000; nanos() < end;) ++turns;
  for (int i = 0; i < 2000; ++i, ++turns) {
    usleep(100);
    timeval now = {};
    if (i % 3 == 0) gettimeofday(&now, nullptr);
    if (i % 900 == 0) std::printf("%ld %ld\n", now.tv_usec, time(nullptr));
  }
  slower.join();
  Handle(SIGALRM, 0);
  alarm(2);
  const timespec tick = {0, 7'000'000};
  while (nanosleep(&tick, nullptr) == 0) ++turns;
  std::printf("%ld turns at %ld\n", turns.load(), nanos());
});

const Scene kOwnHandler("own_handler", [] {
  static sigjmp_buf escape;
  signal(SIGSEGV, [](int) { siglongjmp(escape, 1); });
  sigset_t all = {};
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  std::printf("%llu\n", __rdtsc());
  if (sigsetjmp(escape, 1) == 0) {
    raise(SIGSEGV);
    REQUIRE(false);
  }
});

}  // namespace
}  // namespace faultline::scenes
#endif
