// Threads, their locks, spinning, and processes.
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <spawn.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "tests/deterministic/calls.h"

namespace faultline::scenes {
namespace {

template <typename T>
T& Shared() {
  return *new (mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE,
                    MAP_SHARED | MAP_ANONYMOUS, -1, 0)) T();
}

// Prints the order in which four threads got a lock.
const Scene kOrder("order", [] {
  JoinRun();
  std::mutex mutex;
  std::string order;
  std::vector<std::thread> threads;
  for (const char name : {'a', 'b', 'c', 'd'}) {
    threads.emplace_back([&, name] {
      for (int i = 0; i < 20; ++i) {
        usleep(10);
        const std::lock_guard lock(mutex);
        order += name;
        usleep(1);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  std::puts(order.c_str());
});

const Scene kLocks("locks", [] {
  std::mutex mutex;
  std::condition_variable never;
  std::unique_lock lock(mutex);
  const int64_t start = Millis();
  REQUIRE(
      !never.wait_for(lock, std::chrono::seconds(30), [] { return false; }));
  REQUIRE((Millis() - start) / 1000 == 30);

  auto& posted = Shared<sem_t>();
  sem_init(&posted, /*pshared=*/1, 0);
  auto& robust = Shared<pthread_mutex_t>();
  pthread_mutexattr_t how = {};
  pthread_mutexattr_setpshared(&how, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&how, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(&robust, &how);
  const int child = Fork("other", [&] {
    pthread_mutex_lock(&robust);
    sem_post(&posted);
    sleep(1);
  });
  REQUIRE(sem_wait(&posted) == 0 && pthread_mutex_lock(&robust) == EOWNERDEAD);
  RequireSuccess(child);

  pthread_mutex_t inheriting = {};
  how = {};
  pthread_mutexattr_setprotocol(&how, PTHREAD_PRIO_INHERIT);
  pthread_mutex_init(&inheriting, &how);
  int inside = 0;
  const auto contend = [&] {
    REQUIRE(pthread_mutex_lock(&inheriting) == 0 && ++inside == 1);
    sleep(1);
    REQUIRE(--inside == 0 && pthread_mutex_unlock(&inheriting) == 0);
  };
  std::thread other(contend);
  contend();
  other.join();
});

const Scene kCancel("cancel", [] {
  pthread_t thread = {};
  pthread_create(
      &thread, nullptr,
      [](void*) -> void* {
        for (;;) pause();
      },
      nullptr);
  sleep(1);
  void* result = nullptr;
  pthread_cancel(thread);
  REQUIRE(pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED);
});

const Scene kSpins("spins", [] {
  std::atomic<int> turn = 0;
  std::thread other([&] {
    for (int i = 1; i < 20; i += 2) {
      while (turn != i) {
      }
      turn = i + 1;
    }
  });
  for (int i = 0; i < 20; i += 2) {
    while (turn != i) {
    }
    turn = i + 1;
  }
  other.join();

  // One that holds a spin lock for most of its loop, and one that counts.
  pthread_spinlock_t lock = {};
  pthread_spin_init(&lock, 0);
  bool done = false;
  other = std::thread([&] {
    usleep(100);
    pthread_spin_lock(&lock);
    done = true;
    pthread_spin_unlock(&lock);
    sleep(1);
    turn = 0;
  });
  for (bool seen = false; !seen;) {
    pthread_spin_lock(&lock);
    seen = done;
    pthread_spin_unlock(&lock);
  }
  std::atomic<int64_t> spins = 0;
  while (turn != 0) ++spins;
  other.join();
  std::printf("%ld\n", Millis());
});

// Loops of calls that take no time, or that the supervisor never sees.
const Scene kBusyCalls("busy_calls", [] {
  std::atomic<int> stage = 0;
  std::thread other([&] {
    for (int i = 0; i < 5; ++i) {
      usleep(100);
      ++stage;
    }
  });
  pollfd ready = {open("/dev/null", O_RDWR), POLLOUT, 0};
  char byte = 0;
  while (stage == 0) poll(&ready, 1, 0);
  while (stage == 1) REQUIRE(read(ready.fd, &byte, 1) == 0);
  while (stage == 2) REQUIRE(access("/", F_OK) == 0);
  while (stage == 3) REQUIRE(getppid() > 0);
  while (stage == 4) {
#ifdef __x86_64__
    for (int i = 0; i < 100'000; ++i) __builtin_ia32_pause();
#endif
  }
  other.join();
});

// No other thread runs, and no time passes, however long it takes.
const Scene kComputation("computation", [] {
  std::atomic<bool> other_ran = false;
  std::thread other([&] {
    usleep(1000);
    other_ran = true;
  });
  usleep(100);
  uint64_t value = 1;
  for (std::atomic<int> i = 0; i < 100'000'000; ++i) value = value * 31 + 7;
  REQUIRE(!other_ran && value != 0);
  other.join();
});

const Scene kPrograms("programs", [] {
  REQUIRE(system("sleep 100") == 0);
  FILE* lines = popen("echo $$", "r");
  std::array<char, 32> line = {};
  REQUIRE(std::fgets(line.data(), line.size(), lines) != nullptr);
  REQUIRE(pclose(lines) == 0);
  std::fputs(line.data(), stdout);
  // By a thread that is not the main one.
  RequireSuccess(Fork("other", [] {
    std::thread([] { execlp("sh", "sh", "-c", "date +%s", nullptr); }).join();
  }));
});

const Scene kFileLock("file_lock", [] {
  const int file = open("/proc/self/exe", O_RDONLY);
  const int64_t start = Millis();
  flock(file, LOCK_EX);
  const int child = Fork("other", [&] {
    std::puts("locking");
    REQUIRE(flock(open("/proc/self/exe", O_RDONLY), LOCK_EX) == 0);
    REQUIRE(Millis() - start >= 5000);
  });
  sleep(5);
  flock(file, LOCK_UN);
  RequireSuccess(child);
});

const Scene kMainEndsFirst("main_ends_first", [] {
  std::thread([] {
    sleep(1);
    std::puts("the other thread went on");
  }).detach();
  pthread_exit(nullptr);
});

// Slow, and no hang: after many short sleeps come a long one and a timeout.
const Scene kSlow("slow", [] {
  for (int i = 0; i < 500; ++i) usleep(1000);
  sleep(7200);
  for (int i = 0; i < 200; ++i) sleep(1);
  sleep(3000);
  for (int i = 0; i < 20'000; ++i) std::this_thread::yield();
});

// A deadlock, beside a thread that ticks for ever.
const Scene kDeadlock("deadlock", [] {
  JoinRun();
  std::thread([] {
    for (;;) usleep(100'000);
  }).detach();
  std::mutex mutex;
  mutex.lock();
  std::thread([&] { mutex.lock(); }).join();
});

// A signal that comes between the check and the wait is slept through.
const Scene kLostSignal("lost_signal", [] {
  JoinRun();
  static std::atomic<bool> told = false;
  signal(SIGTERM, [](int) { told = true; });
  std::thread([main = pthread_self()] {
    usleep(1000);
    pthread_kill(main, SIGTERM);
  }).detach();
  while (!told) pause();
});

// A listener that nobody calls does not excuse the other threads.
const Scene kLockOrder("lock_order", [] {
  JoinRun();
  std::thread([] {
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    REQUIRE(listen(listener, 1) == 0 &&
            accept(listener, nullptr, nullptr) >= 0);
  }).detach();
  std::mutex one;
  std::mutex two;
  const auto lock_both = [](std::mutex* first, std::mutex* second, int after) {
    usleep(after);
    const std::lock_guard outer(*first);
    JoinRun();
    const std::lock_guard inner(*second);
  };
  std::thread other(lock_both, &one, &two, 1000);
  lock_both(&two, &one, 50'000);
  other.join();
});

const Scene kCrash("crash", [] {
  JoinRun();
  std::thread([] { std::abort(); }).join();
});

}  // namespace
}  // namespace faultline::scenes
