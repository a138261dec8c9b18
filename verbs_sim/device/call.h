// One call of a verb: checking its arguments, and refusing it.
#ifndef FAULTLINE_VERBS_SIM_DEVICE_CALL_H_
#define FAULTLINE_VERBS_SIM_DEVICE_CALL_H_

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <type_traits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "transport/verbs/verb.h"
#include "verbs_sim/device/network.h"
#include "verbs_sim/device/objects.h"

namespace faultline::sim::nic {

// A method that gives false or null has refused the call, and the verb should
// return failure().
class Call {
 public:
  // Turns into whatever the verb returns when it fails.
  class Failure {
   public:
    explicit Failure(const Call& call) : call_(call) {}
    // NOLINTBEGIN(google-explicit-constructor)
    operator int() const { return call_.FailureCode(); }
    template <typename T>
    operator T*() const {
      errno = call_.error_;
      return nullptr;
    }
    // NOLINTEND(google-explicit-constructor)

   private:
    const Call& call_;
  };

  // Lets other code run first, which may destroy any object.
  Call(Process& process, Verb verb)
      : process_(process), network_(process.node.network), verb_(verb) {
    network_.core().scheduler().Step();
  }

  Process& process() const { return process_; }
  Verb verb() const { return verb_; }
  int error() const { return error_; }
  Failure failure() const { return Failure(*this); }

  // Records the pieces of `reason`.
  template <typename... Pieces>
  [[gnu::cold, gnu::noinline]] Failure Refuse(int error,
                                              const Pieces&... reason) {
    Record(error, absl::StrCat(reason...));
    return failure();
  }
  // The same, for a check that returns whether it passed.
  template <typename... Pieces>
  [[gnu::cold, gnu::noinline]] bool Deny(int error, const Pieces&... reason) {
    Record(error, absl::StrCat(reason...));
    return false;
  }
  // For refusals that libibverbs or the provider makes without a system call.
  void SetsErrno(bool sets) { sets_errno_ = sets; }

  // The live object behind a handle, which any process of its host may use, as
  // after a fork. For verbs that never enter the kernel, and so do not notice a
  // dead device.
  template <typename T>
  T* FindInUserSpace(const void* handle) {
    Object* object = network_.registry().Find(handle);
    if (object == nullptr || object->kind != T::kKind || !object->alive() ||
        !IsOurs(*object)) {
      RefuseHandle(object, T::kKind);
      return nullptr;
    }
    if (subject_ == nullptr) subject_ = object;
    return static_cast<T*>(object);
  }
  // The same, but EIO on a dead device.
  template <typename T>
  T* Find(const void* handle) {
    T* object = FindInUserSpace<T>(handle);
    return object != nullptr && DeviceLives(object->device) ? object : nullptr;
  }
  // The same, for a handle that must belong to `context`.
  template <typename T>
  T* FindIn(const Context& context, const void* handle) {
    T* object = Find<T>(handle);
    return object != nullptr && BelongsTo(context, *object) ? object : nullptr;
  }
  // Finds the handle again after a wait, in which it may have been destroyed.
  template <typename T>
  T* FindAgain(const void* handle) {
    subject_ = nullptr;
    return FindInUserSpace<T>(handle);
  }
  // The object whose events are acknowledged, which may be in its destroy.
  Object* FindForAck(const void* handle, ObjectKind kind);

  // Whether `count` elements can be read, and written unless they are const.
  template <typename T>
  bool Points(T* pointer, const char* name, size_t count = 1) {
    // Hot verbs pass the same stack or heap page again and again.
    const auto address = reinterpret_cast<uintptr_t>(pointer);
    const size_t bytes =
        sizeof(T) * count;  // NOLINT(bugprone-sizeof-expression)
    const uintptr_t page = address / kPageBytes;
    const uintptr_t known = GoodPageFor(page) | (std::is_const_v<T> ? 1 : 0);
    return (known == PageTag(page, true) &&
            (address + bytes - 1) / kPageBytes == page) ||
           Probe(address, bytes, !std::is_const_v<T>, name);
  }
  bool InRange(const char* name, int64_t value, int64_t least, uint64_t most);
  bool DeviceLives(const Device& device);

  // Whether the device may have another object of this kind.
  bool HasRoom(const Device& device, ObjectKind kind, uint64_t limit);
  // Whether the process may pin `bytes` more, after unpinning `returned`.
  bool MayLock(const Device& device, uint64_t bytes, uint64_t returned = 0);

  // Makes an object, which cannot fail.
  template <typename T>
  T& Make(Context& context, uint64_t locked_bytes = 0) {
    auto object =
        network_.registry().Allocate<T>(T::kKind, process_, context.device);
    T& made = *object;
    made.SetLockedBytes(locked_bytes);
    made.abi.context = &context.abi;
    network_.registry().Add(std::move(object), &made.abi, &context);
    return made;
  }

  // Whether the kernel would destroy it: no live children, and a live device.
  bool MayDestroy(const Object& object);
  bool HasNoChildren(const Object& object);
  bool DeviceAllowsDestroy(const Object& object);
  // Destroys it, and waits as libibverbs does for its events' acknowledgements.
  void Destroy(Object& object);
  // All of a plain destroy verb.
  template <typename T>
  int DestroyHandle(const void* handle) {
    T* object = FindInUserSpace<T>(handle);
    if (object == nullptr || !MayDestroy(*object)) return failure();
    Destroy(*object);
    return 0;
  }

 private:
  bool IsOurs(const Object& object) const {
    return &object.process.node == &process_.node && process_.memory != nullptr;
  }
  static uintptr_t PageTag(uintptr_t page, bool writable) {
    return 2 * (page + 1) + (writable ? 1 : 0);
  }
  uintptr_t& GoodPageFor(uintptr_t page) {
    return network_.good_pages[page % network_.good_pages.size()];
  }
  void Record(int error, absl::string_view reason);
  [[gnu::cold, gnu::noinline]] int FailureCode() const;
  [[gnu::cold, gnu::noinline]] void RefuseHandle(const Object* object,
                                                 ObjectKind wanted);
  bool BelongsTo(const Context& context, const Object& object);
  [[gnu::noinline]] bool Probe(uintptr_t address, size_t bytes, bool writable,
                               const char* name);
  void AwaitAcknowledgements(Object& object);

  Process& process_;
  Network& network_;
  Verb verb_;
  bool sets_errno_ = true;
  int error_ = 0;
  const Object* subject_ = nullptr;  // The first handle that was found.
};

// An enum that the caller filled in, which may hold any number.
template <typename Enum>
int RawValue(const Enum& field) {
  static_assert(sizeof(Enum) == sizeof(int));
  int value = 0;
  std::memcpy(&value, &field, sizeof value);
  return value;
}

// What pinning the range costs.
uint64_t PinnedBytes(uint64_t address, uint64_t length);
// What a queue of so many entries pins.
inline uint64_t QueueBytes(uint64_t entries) {
  return PinnedBytes(0, entries * 64);
}

}  // namespace faultline::sim::nic

#endif  // FAULTLINE_VERBS_SIM_DEVICE_CALL_H_
