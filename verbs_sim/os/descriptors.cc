#include "verbs_sim/os/descriptors.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cassert>
#include <cerrno>
#include <ctime>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "verbs_sim/world/core.h"

namespace faultline::sim {
namespace {

// Above the kernel's default limit on the descriptors of a process.
constexpr int kFirstVirtual = 1 << 28;
constexpr int kAlwaysReported = POLLERR | POLLHUP;
constexpr size_t kNotReady = ~size_t{0};

// Makes the eventfd agree with the simulator. It may be blocking, and code
// under test may have read it, so look first: with the system call itself,
// since poll may be a stand-in.
void Mirror(int fd, bool readable) {
  const int saved_errno = errno;
  if (readable) {
    eventfd_write(fd, 1);
  } else {
    pollfd look = {.fd = fd, .events = POLLIN};
    timespec at_once = {};
    eventfd_t count;
    if (syscall(SYS_ppoll, &look, 1, &at_once, nullptr, 0) == 1) {
      eventfd_read(fd, &count);
    }
  }
  errno = saved_errno;
}

}  // namespace

struct Descriptors::Membership {
  Entry* poller;
  int events;
  size_t position = kNotReady;  // In the poller's `ready`.
};

struct Descriptors::Poller final : OpenFile {
  std::vector<Entry*> ready;
  size_t cursor = 0;  // Rotates, so that no ready member starves.
  size_t members = 0;
};

struct Descriptors::Entry {
  Membership* MembershipOf(const Entry& poller) {
    for (Membership& membership : memberships) {
      if (membership.poller == &poller) return &membership;
    }
    return nullptr;
  }
  Poller& poller() const { return static_cast<Poller&>(*file); }

  int virtual_fd = 0;
  int fd = -1;  // -1 while closed.
  HostId host = kNoHost;
  int events = 0;
  bool non_blocking = false;
  absl::string_view kind;
  std::string name;  // Empty for those of a platform.
  std::unique_ptr<OpenFile> file;
  absl::InlinedVector<Task*, 1> waiters;
  absl::InlinedVector<Membership, 1> memberships;
};

Descriptors::Descriptors(Core& core) : core_(core) {}

Descriptors::~Descriptors() {
  observer_ = nullptr;
  for (const auto& entry : entries_) Close(entry->fd);
}

Descriptors::Entry* Descriptors::Find(int fd) const {
  if (fd < kFirstVirtual) {
    const auto real = real_.find(fd);
    return real == real_.end() ? nullptr : real->second;
  }
  const size_t index = fd - kFirstVirtual;
  if (index >= entries_.size() || entries_[index]->fd != fd) return nullptr;
  return entries_[index].get();
}

OpenFile* Descriptors::FileOf(int fd) const {
  const Entry* const entry = Find(fd);
  return entry == nullptr ? nullptr : entry->file.get();
}

std::string Descriptors::NamesOpenOn(HostId host) const {
  std::string names;
  for (const auto& entry : entries_) {
    if (entry->fd >= 0 && entry->host == host) {
      absl::StrAppend(&names, entry->kind, " ");
    }
  }
  return names;
}

Descriptors::Entry& Descriptors::NewEntry(HostId host, absl::string_view kind,
                                          std::string name) {
  if (closed_.empty()) {
    closed_.push_back(entries_.emplace_back(std::make_unique<Entry>()).get());
    closed_.back()->virtual_fd =
        kFirstVirtual + static_cast<int>(entries_.size() - 1);
  }
  Entry& entry = *closed_.back();
  closed_.pop_back();
  entry.fd = entry.virtual_fd;
  entry.host = host;
  entry.events = 0;
  entry.non_blocking = false;
  entry.kind = kind;
  entry.name = std::move(name);
  return entry;
}

int Descriptors::Open(HostId host, absl::string_view kind,
                      std::unique_ptr<OpenFile> file) {
  assert(host != kNoHost);
  Entry& entry = NewEntry(host, kind);
  file->fd = entry.fd;
  entry.file = std::move(file);
  return entry.fd;
}

int Descriptors::OpenForVerbs(absl::string_view kind, std::string name) {
  if (!core_.options().real_descriptors) {
    return NewEntry(kNoHost, kind, std::move(name)).fd;
  }
  const int fd = eventfd(0, EFD_CLOEXEC);
  if (fd < 0) return -1;
  Entry& entry = NewEntry(kNoHost, kind, std::move(name));
  entry.fd = fd;
  real_[fd] = &entry;
  return fd;
}

void Descriptors::Close(int fd) {
  Entry* const entry = Find(fd);
  if (entry == nullptr) return;
  while (!entry->memberships.empty()) {
    Unwatch(*entry, *entry->memberships.back().poller);
  }
  if (const Poller* poller = Get<Poller>(fd)) {
    for (size_t i = entries_.size(); poller->members > 0;) {
      Unwatch(*entries_[--i], *entry);
    }
  }
  for (Task* waiter : entry->waiters) core_.scheduler().Wake(*waiter);
  entry->waiters.clear();
  entry->fd = -1;
  if (fd != entry->virtual_fd) {
    real_.erase(fd);
    close(fd);
  }
  entry->file = nullptr;
  closed_.push_back(entry);
}

void Descriptors::SetReady(int fd, int events) {
  if (Entry* const entry = Find(fd)) Update(*entry, events);
}

void Descriptors::Update(Entry& entry, int events) {
  const int changed = entry.events ^ events;
  const bool readable = (events & POLLIN) != 0;
  entry.events = events;
  // Every event is announced, for the sake of edge-triggered epoll.
  if (readable || (changed & POLLIN) != 0) {
    if (entry.fd != entry.virtual_fd) Mirror(entry.fd, readable);
    if (observer_) observer_(entry.fd, readable);
  }
  if (changed == 0) return;
  if ((changed & events) != 0) {
    for (Task* waiter : entry.waiters) core_.scheduler().Wake(*waiter);
    if (entry.host != kNoHost) core_.scheduler().Notify(entry.host);
  }
  for (Membership& membership : entry.memberships) {
    UpdateMembership(entry, membership);
  }
}

void Descriptors::OnReadable(std::function<void(int, bool)> observer) {
  observer_ = std::move(observer);
}

bool Descriptors::SetNonBlocking(int fd) {
  Entry* const entry = Find(fd);
  if (entry == nullptr) return false;
  if (fd == entry->virtual_fd) return entry->non_blocking = true;
  return fcntl(fd, F_SETFL, O_NONBLOCK) == 0;
}

int Descriptors::AwaitReadable(int fd) {
  const Entry* const entry = Find(fd);
  if (entry == nullptr) return EBADF;
  if ((entry->events & POLLIN) != 0) return 0;
  const bool blocking =
      core_.scheduler().can_wait() &&
      (fd == entry->virtual_fd ? !entry->non_blocking
                               : (fcntl(fd, F_GETFL) & O_NONBLOCK) == 0);
  pollfd wanted = {.fd = fd, .events = POLLIN};
  const int ready = Wait(core_.scheduler().current_host(), {&wanted, 1},
                         blocking ? kNever : 0, "");
  if (ready <= 0) return ready == 0 ? EAGAIN : EDEADLK;
  return wanted.revents == POLLNVAL ? EBADF : 0;
}

int Descriptors::Poll(absl::Span<pollfd> fds) const {
  int ready = 0;
  for (pollfd& wanted : fds) {
    wanted.revents = 0;
    if (wanted.fd < 0) continue;
    const Entry* const entry = Find(wanted.fd);
    wanted.revents = static_cast<short>(
        entry == nullptr ? POLLNVAL
                         : entry->events & (wanted.events | kAlwaysReported));
    if (wanted.revents != 0) ++ready;
  }
  return ready;
}

TaskWait Descriptors::Describe(absl::Span<const pollfd> fds) const {
  std::set<absl::string_view> kinds;
  std::vector<std::string> names;
  for (const pollfd& wanted : fds) {
    const Entry* const entry = Find(wanted.fd);
    if (entry == nullptr) continue;
    kinds.insert(entry->kind);
    names.push_back(
        entry->host == kNoHost
            ? entry->name
            : absl::StrCat(core_.HostName(entry->host), "/", entry->kind));
  }
  return {.kind = WaitKind::kDescriptorEvent,
          .what = absl::StrJoin(kinds, " "),
          .objects = names.empty() ? "no descriptor at all"
                                   : absl::StrJoin(names, " or ")};
}

int Descriptors::Wait(HostId host, absl::Span<pollfd> fds, Nanos deadline,
                      absl::string_view purpose) {
  Scheduler& scheduler = core_.scheduler();
  if (deadline <= scheduler.now()) {
    scheduler.CountPoll(
        host, purpose.empty() ? WaitKind::kDescriptor : WaitKind::kNamed,
        purpose);
    return Poll(fds);
  }
  const auto describe = [&] {
    return purpose.empty() ? Describe(fds)
                           : TaskWait{.kind = WaitKind::kNamed,
                                      .what = std::string(purpose)};
  };
  Task* const task = &scheduler.current_task();
  WaitResult result = WaitResult::kWoken;
  int ready;
  while ((ready = Poll(fds)) == 0 && result == WaitResult::kWoken) {
    for (const pollfd& wanted : fds) {
      if (Entry* const entry = Find(wanted.fd)) entry->waiters.push_back(task);
    }
    result = scheduler.Block(deadline, describe);
    for (const pollfd& wanted : fds) {
      Entry* const entry = Find(wanted.fd);
      if (entry == nullptr) continue;
      auto& waiters = entry->waiters;
      waiters.erase(std::remove(waiters.begin(), waiters.end(), task),
                    waiters.end());
    }
  }
  return result == WaitResult::kHang ? -1 : ready;
}

int Descriptors::OpenPoller(HostId host) {
  return Open(host, "poller", std::make_unique<Poller>());
}

bool Descriptors::Reaches(const Entry& member, const Entry& poller) const {
  return &member == &poller ||
         std::any_of(member.memberships.begin(), member.memberships.end(),
                     [&](const Membership& membership) {
                       return Reaches(*membership.poller, poller);
                     });
}

int Descriptors::Watch(int poller, int fd, int events) {
  Entry* const member = Find(fd);
  if (member == nullptr || Get<Poller>(poller) == nullptr) return EBADF;
  Entry& set = *Find(poller);
  if (events == 0) {
    Unwatch(*member, set);
    return 0;
  }
  if (Reaches(set, *member)) return ELOOP;
  Membership* membership = member->MembershipOf(set);
  if (membership == nullptr) {
    membership = &member->memberships.emplace_back(Membership{&set, 0});
    ++set.poller().members;
  }
  membership->events = events | kAlwaysReported;
  UpdateMembership(*member, *membership);
  return 0;
}

void Descriptors::Unwatch(Entry& member, Entry& poller) {
  Membership* const membership = member.MembershipOf(poller);
  if (membership == nullptr) return;
  membership->events = 0;
  UpdateMembership(member, *membership);
  member.memberships.erase(membership);
  --poller.poller().members;
}

void Descriptors::UpdateMembership(Entry& member, Membership& membership) {
  const bool ready = (member.events & membership.events) != 0;
  if (ready == (membership.position != kNotReady)) return;
  Entry& set = *membership.poller;
  std::vector<Entry*>& list = set.poller().ready;
  if (ready) {
    membership.position = list.size();
    list.push_back(&member);
  } else {
    list[membership.position] = list.back();
    list.back()->MembershipOf(set)->position = membership.position;
    list.pop_back();
    membership.position = kNotReady;
  }
  Update(set, list.empty() ? 0 : POLLIN);
}

int Descriptors::Ready(int poller, absl::Span<pollfd> fds) {
  Poller* const set = Get<Poller>(poller);
  if (set == nullptr) return 0;
  const Entry& set_entry = *Find(poller);
  const size_t count = std::min(fds.size(), set->ready.size());
  if (count == set->ready.size()) set->cursor = 0;
  for (size_t i = 0; i < count; ++i) {
    Entry& member = *set->ready[set->cursor++ % set->ready.size()];
    const int events = member.MembershipOf(set_entry)->events;
    fds[i] = {member.fd, static_cast<short>(events & ~kAlwaysReported),
              static_cast<short>(member.events & events)};
  }
  return static_cast<int>(count);
}

}  // namespace faultline::sim
