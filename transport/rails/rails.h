// A context's batches and rails. An endpoint that has neither costs nothing
// here.
#ifndef FAULTLINE_TRANSPORT_RAILS_RAILS_H_
#define FAULTLINE_TRANSPORT_RAILS_RAILS_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "transport/batch.h"
#include "transport/channel/core.h"
#include "transport/rails/fences.h"
#include "transport/rails/rail_set.h"

namespace faultline::internal {

class Rails final : public RailListener {
 public:
  explicit Rails(RailHost host) : host_(std::move(host)) {}

  // As Endpoint's PutBatch and GetBatch, and its rails.
  absl::Status Start(Peer& peer, absl::StatusOr<std::unique_ptr<Batch>> batch,
                     Callback&& done, const BatchOptions& options);
  std::vector<RailInfo> Describe(EndpointId id) const;
  void TimeOut(Operation& batch);
  // False if the endpoint has no batch to finish first.
  bool CloseLater(Peer& peer, absl::Duration timeout);

  void OnEndpointChanged(const std::shared_ptr<Peer>& peer);
  void OnRailChanged(EndpointId root, const std::shared_ptr<Peer>& rail);
  void OnPortChanged(const std::string& device, int port, bool up);
  void WakeAll();

  bool has_work() const { return !awake_.empty(); }
  bool has_batches() const;
  absl::Time next_deadline() const {
    return deadlines_.empty() ? absl::InfiniteFuture()
                              : deadlines_.begin()->first;
  }
  bool IsDue(absl::Time now) const {
    return !deadlines_.empty() && next_deadline() <= now;
  }
  void Expire(absl::Time now);
  void Advance();

  void OnControl(Channel& channel, WireKind kind, uint64_t tag) override;
  void OnFenced() override { fence_service_.Answer(host_.core); }
  void HoldUpFlush(Peer& peer,
                   absl::FunctionRef<Operation*()> new_marker) override;

 private:
  struct Entry {
    std::unique_ptr<RailSet> set;
    bool awake = false;
    absl::Time deadline = absl::InfiniteFuture();
  };

  RailSet* Find(EndpointId id) const;
  RailSet& SetOf(const std::shared_ptr<Peer>& peer);
  void Wake(EndpointId id);

  RailHost host_;
  FenceService fence_service_;
  std::map<EndpointId, Entry> sets_;
  std::vector<EndpointId> awake_;
  std::vector<EndpointId> advancing_;  // Saves an allocation.
  std::set<std::pair<absl::Time, EndpointId>> deadlines_;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_RAILS_RAILS_H_
