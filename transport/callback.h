// The function that gets an operation's result.
#ifndef FAULTLINE_TRANSPORT_CALLBACK_H_
#define FAULTLINE_TRANSPORT_CALLBACK_H_

#include <cstddef>
#include <cstring>
#include <memory>
#include <new>
#include <type_traits>
#include <utility>

#include "absl/base/optimization.h"

namespace faultline {

struct Completion;

// Holds any function of a Completion, also a move-only one, or none. It is
// destroyed only when the operation's buffers are released, so it may own them.
// One that captures at most two pointers costs no allocation.
//
// This is absl::AnyInvocable, except that moving or destroying a trivial
// function makes no indirect call. A receive would pay for three.
class Callback {
 public:
  Callback() : storage_{} {}
  // NOLINTBEGIN(google-explicit-constructor)
  Callback(std::nullptr_t) : Callback() {}
  template <typename Given, typename Function = std::decay_t<Given>,
            typename = std::enable_if_t<!std::is_same_v<Function, Callback>>,
            typename = std::invoke_result_t<Function&, const Completion&>>
  Callback(Given&& function) : Callback() {
    if (IsNull<Function>(function)) return;
    if constexpr (kFits<Function>) {
      Hold<Function>(std::forward<Given>(function));
    } else {
      Hold<Boxed<Function>>(
          std::make_unique<Function>(std::forward<Given>(function)));
    }
  }
  // NOLINTEND(google-explicit-constructor)

  // Both leave `other` null.
  Callback(Callback&& other) noexcept
      : invoke_(std::exchange(other.invoke_, nullptr)), end_(other.end_) {
    if (ABSL_PREDICT_TRUE(end_ == nullptr)) {
      std::memcpy(storage_, other.storage_, kBytes);
    } else {
      std::exchange(other.end_, nullptr)(other.storage_, storage_);
    }
  }
  Callback& operator=(Callback&& other) noexcept {
    // The function that goes may own `other`.
    Callback taken(std::move(other));
    std::destroy_at(this);
    return *::new (this) Callback(std::move(taken));
  }
  Callback& operator=(std::nullptr_t) noexcept {
    invoke_ = nullptr;
    if (ABSL_PREDICT_FALSE(end_ != nullptr)) {
      std::exchange(end_, nullptr)(storage_, nullptr);
    }
    return *this;
  }
  ~Callback() {
    if (end_ != nullptr) end_(storage_, nullptr);
  }

  explicit operator bool() const { return invoke_ != nullptr; }
  friend bool operator==(const Callback& f, std::nullptr_t) { return !f; }
  friend bool operator==(std::nullptr_t, const Callback& f) { return !f; }
  friend bool operator!=(const Callback& f, std::nullptr_t) { return !!f; }
  friend bool operator!=(std::nullptr_t, const Callback& f) { return !!f; }
  // It must not be null.
  void operator()(const Completion& result) { invoke_(storage_, result); }

 private:
  static constexpr size_t kBytes = 2 * sizeof(void*);
  template <typename Function>
  static constexpr bool kFits =
      sizeof(Function) <= kBytes && alignof(Function) <= alignof(void*) &&
      std::is_nothrow_move_constructible_v<Function>;

  template <typename Function>
  struct Boxed {
    explicit Boxed(std::unique_ptr<Function> box) : box(std::move(box)) {}
    void operator()(const Completion& result) { (*box)(result); }

    std::unique_ptr<Function> box;
  };

  template <typename Function, typename = void>
  struct HasOperatorBool : std::false_type {};
  template <typename Function>
  struct HasOperatorBool<
      Function,
      std::void_t<decltype(std::declval<const Function&>().operator bool())>>
      : std::true_type {};

  // A null pointer, or an empty std::function or its like.
  template <typename Function>
  static bool IsNull(const Function& function) {
    if constexpr (std::is_pointer_v<Function> ||
                  HasOperatorBool<Function>::value) {
      return !function;
    }
    return false;
  }

  template <typename Function, typename Argument>
  void Hold(Argument&& argument) {
    ::new (static_cast<void*>(storage_))
        Function(std::forward<Argument>(argument));
    invoke_ = [](void* storage, const Completion& result) {
      (*std::launder(static_cast<Function*>(storage)))(result);
    };
    if constexpr (!std::is_trivially_copyable_v<Function>) {
      end_ = [](void* storage, void* successor) {
        Function* function = std::launder(static_cast<Function*>(storage));
        if (successor != nullptr) {
          ::new (successor) Function(std::move(*function));
        }
        std::destroy_at(function);
      };
    }
  }

  void (*invoke_)(void* storage, const Completion& result) = nullptr;
  alignas(void*) char storage_[kBytes];
  // Destroys the function, after moving it to `successor` if that is not null.
  // Null for a trivial one.
  void (*end_)(void* storage, void* successor) = nullptr;
};

}  // namespace faultline

#endif  // FAULTLINE_TRANSPORT_CALLBACK_H_
