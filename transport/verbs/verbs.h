// The verbs table: the only way that Faultline's code reaches a NIC.
#ifndef FAULTLINE_TRANSPORT_VERBS_VERBS_H_
#define FAULTLINE_TRANSPORT_VERBS_VERBS_H_

#include <infiniband/verbs.h>
#include <sys/types.h>

#include <cstddef>
#include <cstdint>

#include "verb_list.h"

namespace faultline {

// What an extended CQ reports beside the ibv_wc. A field is zero unless the CQ
// was created with its flag.
struct WcTimes {
  uint64_t completion_ts = 0;
  uint64_t completion_wallclock_ns = 0;
};

// One method for each row of verb_list.h, with the real structs, lifetimes and
// return convention of the libibverbs call. Any thread may call, as with
// libibverbs. An object belongs to the table that made it, and the table must
// outlive it.
//
// Later releases may add verbs: derive your own tables from ForwardingVerbs.
class Verbs {
 public:
  Verbs() = default;
  Verbs(const Verbs&) = delete;
  Verbs& operator=(const Verbs&) = delete;
  virtual ~Verbs() = default;

#define FAULTLINE_DECLARE(Method, name, family, convention, Result, params, \
                          args)                                             \
  virtual Result Method params = 0;
  FAULTLINE_VERB_LIST(FAULTLINE_DECLARE)
#undef FAULTLINE_DECLARE
};

// A layer that passes every call to the table below, which must outlive it.
// Override the verbs that you care about.
class ForwardingVerbs : public Verbs {
 public:
  explicit ForwardingVerbs(Verbs& below) : below_(below) {}

#define FAULTLINE_FORWARD(Method, name, family, convention, Result, params, \
                          args)                                             \
  Result Method params override { return below_.Method args; }
  FAULTLINE_VERB_LIST(FAULTLINE_FORWARD)
#undef FAULTLINE_FORWARD

 protected:
  Verbs& below() const { return below_; }

 private:
  Verbs& below_;
};

}  // namespace faultline

#endif  // FAULTLINE_TRANSPORT_VERBS_VERBS_H_
