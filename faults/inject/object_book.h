// What the injecting table remembers about the objects made through it.
#ifndef FAULTLINE_FAULTS_INJECT_OBJECT_BOOK_H_
#define FAULTLINE_FAULTS_INJECT_OBJECT_BOOK_H_

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <utility>

#include "absl/strings/string_view.h"
#include "faults/inject/call.h"
#include "faults/inject/occurrence.h"
#include "faults/plan/plan.h"
#include "transport/verbs/verb.h"

namespace faultline::faults {

// Why an object that is alive at the end is the plan's doing.
enum class Excuse : uint8_t {
  kNone,
  kWhileFaulting,  // Its destroy is refused for good, or hangs.
  kAlways,         // The caller cannot know that it is still there.
};

struct PostedSend {
  uint64_t wr_id;
  int opcode;  // ibv_wc_opcode
  bool signaled;
};

// The views last as long as the book.
struct BookedObject {
  Verb destroyer{};  // Tells what kind of object it is.
  int ordinal = kAny;
  uint64_t serial = 0;  // Unique in the book, as an address is not.
  void* context = nullptr;
  absl::string_view dev;
  Handles holds = {};
  Excuse excuse = Excuse::kNone;

  // Non-zero for a tombstone: the errno that every further verb gives.
  int gone_errno = 0;
  bool destroy_deferred = false;  // It is gone, but still exists below.

  // Only for a QP.
  uint32_t qp_num = 0;
  int type = kAny;
  int state = kAny;  // As last set by the caller.
  int port = kAny;
  absl::string_view peer;
  bool signals_all = false;
  const void* send_cq = nullptr;
  const void* recv_cq = nullptr;
  bool failed_by_rewriting = false;
  // Not yet known to be complete. An error completion does not say which queue
  // or opcode it belongs to; this does.
  std::list<PostedSend> sends;
};

// Not thread-safe.
class ObjectBook {
 public:
  // Null for a handle that was never made here, or has been destroyed.
  BookedObject* Find(const void* handle);
  // The handle of the QP with this number, on the device of `context`.
  void* FindQp(const void* context, uint32_t qp_num) const;
  // The number of some other QP there; 0 if there is none.
  uint32_t OtherQpNumber(const void* context, uint32_t qp_num) const;

  // Books `handle`, which `call` has just made.
  void Add(const Call& call, void* handle);
  void Remove(const void* handle);
  // Notes a modify_qp that succeeded.
  void Modify(const Call& call, absl::string_view peer);

  // Fills in what is known of the object. For a call, also what it will make.
  static void Describe(const BookedObject& object, Occurrence& occurrence);
  Occurrence Describe(const Call& call);

  // The errno of a tombstone among the call's handles, or 0.
  int GoneErrno(const Call& call);

  // A copy that lasts as long as the book.
  absl::string_view Intern(absl::string_view text);

 private:
  using QpKey = std::pair<uintptr_t, uint32_t>;
  static QpKey KeyOf(const void* context, uint32_t qp_num) {
    return {reinterpret_cast<uintptr_t>(context), qp_num};
  }

  // Never iterated, so addresses decide nothing.
  std::unordered_map<const void*, BookedObject> objects_;
  std::map<QpKey, void*> qps_;
  std::set<std::string> texts_;
  uint64_t objects_made_ = 0;
  int qps_made_ = 0;
  int cqs_made_ = 0;
  int mrs_made_ = 0;
};

}  // namespace faultline::faults

#endif  // FAULTLINE_FAULTS_INJECT_OBJECT_BOOK_H_
