#include "verbs_sim/process/transfers.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstring>
#include <string>

#include "verbs_sim/process/system_calls.h"
#include "verbs_sim/remote/protocol.h"

namespace faultline::sim {
namespace {

using Kind = BorrowedFile::Kind;

constexpr size_t kLargestPiece = 256 << 10;
constexpr int64_t kBytesInANanosecond = 4;
constexpr size_t kMostRandomBytes = 32 << 20;

TaskWait WaitOf(const RealThread& thread, const BorrowedFile& file) {
  if (file.kind() == Kind::kRunner) return {.kind = WaitKind::kChannelEvent};
  return {.kind = WaitKind::kSystemCall,
          .what = std::string(FindSystemCall(thread.call.number)->name)};
}

// Whether the kernel refuses the call on this file, ready or not. A stale
// descriptor may lead anywhere.
bool IsRefused(const SystemCall& call, const BorrowedFile& file) {
  if (call.name == "read" || call.name == "write") {
    return file.is_socket() ? file.IsListening()
                            : call.name == "read" && file.IsWriteOnly();
  }
  return !file.is_socket() ||
         file.IsListening() != (call.family == CallFamily::kAccept);
}

// Each returns a count or a negated errno. No thread runs to see the flag.
int64_t ReadNow(const BorrowedFile& file, std::string& bytes, int flags) {
  const ssize_t size =
      file.kind() == Kind::kPipe
          ? read(file.copy(), bytes.data(), bytes.size())
          : recv(file.copy(), bytes.data(), bytes.size(), flags | MSG_DONTWAIT);
  return size < 0 ? -errno : size;
}

int64_t WriteNow(const BorrowedFile& file, const std::string& bytes,
                 int flags) {
  if (file.kind() == Kind::kSocket) {
    const ssize_t size =
        send(file.copy(), bytes.data(), bytes.size(),
             (flags & ~MSG_MORE) | MSG_DONTWAIT | MSG_NOSIGNAL);
    return size < 0 ? -errno : size;
  }
  // A write would bring SIGPIPE on the runner.
  if ((file.ReadyFor(POLLOUT) & POLLERR) != 0) return -EPIPE;
  const int modes = fcntl(file.copy(), F_GETFL);
  fcntl(file.copy(), F_SETFL, modes | O_NONBLOCK);
  const ssize_t size = write(file.copy(), bytes.data(), bytes.size());
  const int error = errno;
  fcntl(file.copy(), F_SETFL, modes);
  return size < 0 ? -error : size;
}

}  // namespace

// The memory that a call reads or writes.
class Transfers::Buffers {
 public:
  explicit Buffers(const RealThread& thread) : thread_(thread) {
    switch (thread.call.number) {
      case SYS_recvfrom:
      case SYS_sendto:
        flags_ = thread.int_argument(3);
        plain_ = thread.argument(4) == 0;
        [[fallthrough]];
      case SYS_read:
      case SYS_write:
        pieces_ = {
            {remote::FromWord<void*>(thread.argument(1)), thread.argument(2)}};
        break;
      case SYS_readv:
      case SYS_writev:
        ReadList(thread.argument(1), thread.argument(2));
        break;
      case SYS_recvmsg:
      case SYS_sendmsg: {
        const msghdr message =
            thread.Peek<msghdr>(thread.argument(1)).value_or(msghdr{});
        flags_ = thread.int_argument(2);
        plain_ = message.msg_namelen == 0 && message.msg_controllen == 0;
        ReadList(remote::ToWord(message.msg_iov), message.msg_iovlen);
        break;
      }
      default:
        if (thread.call.number == SYS_recvmmsg) flags_ = thread.int_argument(3);
        plain_ = false;
    }
    for (const iovec& piece : pieces_) size_ += piece.iov_len;
  }

  int flags() const { return flags_; }
  size_t size() const { return size_; }
  // Whether it moves bytes and nothing else.
  bool plain() const { return plain_; }
  const std::vector<iovec>& pieces() const { return pieces_; }

  // Copies between `bytes` and the buffers from `offset` on.
  bool Copy(size_t offset, std::string& bytes, bool to_thread) const {
    size_t done = 0;
    for (const iovec& piece : pieces_) {
      const size_t skipped = std::min(offset, piece.iov_len);
      offset -= skipped;
      const size_t count =
          std::min(piece.iov_len - skipped, bytes.size() - done);
      const uint64_t address = remote::ToWord(piece.iov_base) + skipped;
      if (!(to_thread ? thread_.Write(address, bytes.data() + done, count)
                      : thread_.Read(address, bytes.data() + done, count))) {
        return false;
      }
      done += count;
    }
    return true;
  }

 private:
  void ReadList(uint64_t address, uint64_t count) {
    pieces_.resize(std::min<uint64_t>(count, IOV_MAX));
    plain_ &= count <= IOV_MAX &&
              thread_.Read(address, pieces_.data(), count * sizeof(iovec));
  }

  const RealThread& thread_;
  std::vector<iovec> pieces_;
  size_t size_ = 0;
  int flags_ = 0;
  bool plain_ = true;
};

int64_t WriteRandomBytes(RealThread& thread, uint64_t address, size_t length) {
  length = std::min(length, kMostRandomBytes);
  std::vector<uint64_t> words(length / sizeof(uint64_t) + 1);
  for (uint64_t& word : words) word = thread.process.random.Next();
  return thread.Write(address, words.data(), length)
             ? static_cast<int64_t>(length)
             : -EFAULT;
}

int64_t Transfers::AwaitReady(RealThread& thread, const BorrowedFile& file,
                              int events, Nanos deadline) {
  const auto ready = [&] {
    return file.ReadyFor(events) != 0 &&
           (events != POLLOUT || tcp_.HasRoom(file));
  };
  switch (waits_.Await(thread, ready, deadline, WaitOf(thread, file))) {
    case Waits::kReady:
      return 0;
    case Waits::kTimedOut:
      return -EAGAIN;
    default:
      return deadline == kNever ? kRestartIfAsked : -EINTR;
  }
}

Answer Transfers::Read(RealThread& thread) {
  BorrowedFile file(thread, thread.int_argument(0));
  if (file.kind() == Kind::kClosed || file.kind() == Kind::kImmediate) {
    return kPassOn;
  }
  const SystemCall& call = *FindSystemCall(thread.call.number);
  if (IsRefused(call, file)) return kPassOn;
  const Buffers buffers(thread);
  if (file.kind() == Kind::kRandom) {
    if (buffers.pieces().empty()) return kPassOn;
    const iovec& first = buffers.pieces().front();
    return WriteRandomBytes(thread, remote::ToWord(first.iov_base),
                            first.iov_len);
  }
  thread.faces_outside = file.kind() == Kind::kOutside;
  const bool is_step = file.kind() != Kind::kRunner && !thread.faces_outside;
  if ((buffers.flags() & (MSG_DONTWAIT | MSG_ERRQUEUE | MSG_OOB)) != 0 ||
      file.IsNonBlocking() || (buffers.plain() && buffers.size() == 0)) {
    if (file.ReadyFor(POLLIN) == 0) {
      waits_.Poll(thread, WaitOf(thread, file));
    } else if (is_step) {
      steps_.Before(thread, call.name);
    }
    return kPassOn;
  }
  if (is_step) {
    steps_.Before(thread, call.name);
    // Another thread may have closed it meanwhile.
    if (thread.dead() || !file.IsStillOpen()) return kPassOn;
  }
  const Nanos deadline = waits_.After(file.Timeout(SO_RCVTIMEO));
  int64_t error = AwaitReady(thread, file, POLLIN, deadline);
  if (error != 0) return error;
  if (const Nanos pause = is_step ? steps_.PauseAfter(thread, call.name) : 0) {
    waits_.Pause(thread, pause);
    if ((error = AwaitReady(thread, file, POLLIN, deadline)) != 0) return error;
  }
  thread.process.has_accepted |= call.family == CallFamily::kAccept;
  // A read that has begun outlasts the closing of its descriptor.
  const bool by_hand =
      (buffers.flags() & (MSG_WAITALL | MSG_PEEK)) == MSG_WAITALL ||
      !file.IsStillOpen();
  return by_hand && buffers.plain() && file.IsStream()
             ? ReadInPieces(thread, file, buffers, deadline)
             : kPassOn;
}

Answer Transfers::ReadInPieces(RealThread& thread, const BorrowedFile& file,
                               const Buffers& buffers, Nanos deadline) {
  for (size_t done = 0;;) {
    std::string bytes(std::min(buffers.size() - done, kLargestPiece), '\0');
    int64_t result = ReadNow(file, bytes, buffers.flags() & ~MSG_WAITALL);
    if (result > 0) {
      bytes.resize(static_cast<size_t>(result));
      if (!buffers.Copy(done, bytes, /*to_thread=*/true)) return -EFAULT;
      done += bytes.size();
      if (done < buffers.size() && (buffers.flags() & MSG_WAITALL) != 0 &&
          (result = AwaitReady(thread, file, POLLIN, deadline)) == 0) {
        continue;
      }
    }
    return done > 0 ? static_cast<int64_t>(done) : result;
  }
}

Answer Transfers::Write(RealThread& thread) {
  const BorrowedFile file(thread, thread.int_argument(0));
  // These are no steps, so that it does not matter where the output goes.
  if (file.kind() < Kind::kSocket) {
    thread.faces_outside = true;
    return kPassOn;
  }
  const SystemCall& call = *FindSystemCall(thread.call.number);
  if (IsRefused(call, file)) return kPassOn;
  const absl::string_view name = call.name;
  steps_.Before(thread, name);
  if (thread.dead() || !file.IsStillOpen()) return kPassOn;
  waits_.scheduler().Notify(kNoHost);
  const Buffers buffers(thread);
  const bool blocks =
      (buffers.flags() & MSG_DONTWAIT) == 0 && !file.IsNonBlocking();
  if (!buffers.plain() || buffers.size() == 0 ||
      (file.kind() == Kind::kSocket && !file.IsStream())) {
    if (!file.IsStream()) tcp_.BindIfUnbound(file);
    const int64_t error =
        blocks ? AwaitReady(thread, file, POLLOUT,
                            waits_.After(file.Timeout(SO_SNDTIMEO)))
               : 0;
    return error == 0 ? kPassOn : Answer(error);
  }
  const Answer answer = WriteInPieces(thread, file, buffers, blocks);
  thread.borrowed.clear();
  if (answer > 0) steps_.After(thread, name);
  return answer;
}

Answer Transfers::WriteInPieces(RealThread& thread, const BorrowedFile& file,
                                const Buffers& buffers, bool blocks) {
  const Nanos deadline = waits_.After(file.Timeout(SO_SNDTIMEO));
  if (tcp_.LosesWrite(file)) return buffers.size();
  size_t done = 0;
  while (done < buffers.size()) {
    std::string bytes(std::min(buffers.size() - done, kLargestPiece), '\0');
    if (!buffers.Copy(done, bytes, /*to_thread=*/false)) return -EFAULT;
    const Answer held = tcp_.HoldBack(file, bytes);
    int64_t result = held ? *held : WriteNow(file, bytes, buffers.flags());
    if (result == -EAGAIN && !held) tcp_.NoteFull(file);
    // It can be writable, and still have no room for this.
    if (result == -EAGAIN && file.ReadyFor(POLLOUT) != 0) {
      waits_.Poll(thread, WaitOf(thread, file));
      if (blocks && thread.interrupted) result = kRestartIfAsked;
    }
    if (result > 0) {
      done += static_cast<size_t>(result);
      // A reader that keeps up never lets the buffer fill.
      waits_.Spend(thread, result / kBytesInANanosecond);
    } else if (result != -EAGAIN || !blocks ||
               (result = AwaitReady(thread, file, POLLOUT, deadline)) != 0) {
      if (done > 0) break;
      // The kernel says it again, and adds the signal.
      return result == -EPIPE ? kPassOn : Answer(result);
    }
  }
  return done;
}

}  // namespace faultline::sim
