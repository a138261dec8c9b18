// The layer that turns calls, completions and events into Records. A tracing
// layer prints them at once; a flight recorder keeps them.
#ifndef FAULTLINE_TRANSPORT_VERBS_RECORDER_RECORDING_VERBS_H_
#define FAULTLINE_TRANSPORT_VERBS_RECORDER_RECORDING_VERBS_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <mutex>

#include "transport/verbs/object_table.h"
#include "transport/verbs/recorder/record.h"
#include "transport/verbs/verb.h"
#include "transport/verbs/verbs.h"

namespace faultline::internal {

// Any thread may call. No lock is held while the table below runs, and errno
// is left as that table set it.
class RecordingVerbs : public ForwardingVerbs {
 public:
  // The names of the last `gone_objects` destroyed objects are remembered.
  RecordingVerbs(Verbs& below, size_t gone_objects)
      : ForwardingVerbs(below), gone_objects_(gone_objects) {}

#define FAULTLINE_OVERRIDE(Method, name, family, convention, Result, params, \
                           args)                                             \
  Result Method params override;
  FAULTLINE_VERB_LIST(FAULTLINE_OVERRIDE)
#undef FAULTLINE_OVERRIDE

 protected:
  // These are called with mutex() held.
  virtual int64_t NowNs() = 0;
  // The clock of the object table: how many data-path operations have been
  // numbered.
  virtual uint64_t Operations() = 0;
  // Numbers a data-path call, from 1.
  virtual int64_t NextOperation() = 0;
  // A call is about to go down, or a completion or event has come up.
  virtual void OnBegin(const Record& record) = 0;
  virtual void OnReturn(const Record& record) = 0;
  virtual void OnForgotten(ObjectId /*id*/) {}

  // Records a poll if it failed, and returns its `result`.
  int RecordPoll(Verb verb, const void* cq, int result);
  void RecordCompletion(const void* cq, const ibv_wc& wc);
  // With objects named as they were `when`. Needs mutex(); does not allocate.
  Record CompletionRecord(const void* cq, const ibv_wc& wc,
                          uint64_t when) const;
  // Replaces the addresses in `fields` by the numbers that they had `when`.
  // Likewise.
  void NumberObjects(RecordFields& fields, uint64_t when) const;

  std::mutex& mutex() const { return mutex_; }
  bool Knows(ObjectId id) const { return objects_.Knows(id); }

 private:
  // Events read, less events acknowledged.
  struct UnackedEvents {
    int64_t unacked_cq_events = 0;
    int64_t unacked_async_events = 0;
  };
  using Objects = ObjectTable<UnackedEvents>;

  template <Verb kVerb, auto kMethod, typename Traced>
  struct Call;

  void Begin(Record& record);
  // `made` is the object that the call returned, if any.
  void Return(Record& record, HandleKind kind = {}, void* made = nullptr);
  void RecordEvent(ibv_context* context, const ibv_async_event& event);
  void Stamp(Record& record);
  void CountEvents(const Record& record);

  const size_t gone_objects_;
  mutable std::mutex mutex_;
  Objects objects_;
  int64_t records_ = 0;
  int64_t calls_ = 0;
  std::array<int64_t, kAllVerbs.size()> calls_of_family_{};
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_VERBS_RECORDER_RECORDING_VERBS_H_
