#include "transport/connection/connection_table.h"

#include <cassert>
#include <utility>

#include "absl/strings/str_cat.h"

namespace faultline::internal {

ConnectionTable::ConnectionTable(Environment& env, DataPlane& data_plane)
    : env_(env), data_plane_(data_plane), devices_(env, *this) {}

absl::StatusOr<std::shared_ptr<Connection>> ConnectionTable::Admit(
    Connection::Request request) {
  if (std::cmp_greater_equal(connections_.size(),
                             env_.options.max_connections)) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "max_connections is ", env_.options.max_connections,
        ", and that many exist, of which ",
        env_.counters->poisoned_connections.value(), " are poisoned"));
  }
  const uint64_t id = ++last_id_;
  auto connection = std::make_shared<Connection>(*this, id, request);
  absl::Status admitted = connection->Admit(std::move(request));
  if (!admitted.ok()) return admitted;
  connections_.emplace(id, connection);
  ++undrained_;
  env_.counters->live_connections.Add();
  return connection;
}

void ConnectionTable::CloseDevicesWhenDrained() {
  closing_ = true;
  if (undrained_ == 0) devices_.Close();
}

RetiredIdentities& ConnectionTable::retired(const Device& device) {
  return retired_
      .try_emplace(device.index(), *env_.loop, env_.options.packet_lifetime,
                   env_.counters->retired_identities)
      .first->second;
}

void ConnectionTable::RouteEvents(const ibv_qp* qp, Connection* connection) {
  if (connection == nullptr) {
    by_qp_.erase(qp);
  } else {
    by_qp_[qp] = connection;
  }
}

void ConnectionTable::ConcludeAll() {
  for (const auto& [id, connection] : connections_) connection->ConcludeNow();
}

void ConnectionTable::CountExposed(const OriginId& origin, int change) {
  assert(change > 0 || exposed_.contains(origin));
  if ((exposed_[origin] += change) == 0) exposed_.erase(origin);
}

void ConnectionTable::NoteDrained() {
  assert(undrained_ > 0);
  if (--undrained_ == 0 && closing_) devices_.Close();
}

void ConnectionTable::Remove(uint64_t id) {
  if (connections_.erase(id) != 0) env_.counters->live_connections.Add(-1);
  assert(!connections_.empty() || by_qp_.empty());
}

absl::Status ConnectionTable::DeviceUp(Device& device) {
  return data_plane_.DeviceUp(device);
}

void ConnectionTable::DeviceDown(Device& device, const absl::Status& cause) {
  for (const auto& [id, connection] : connections_) {
    if (connection->port().device.get() == &device) {
      connection->DeviceDown(cause);
    }
  }
  data_plane_.DeviceDown(device, cause);
}

void ConnectionTable::QpEvent(const ibv_qp* qp, ibv_event_type type) {
  const auto found = by_qp_.find(qp);
  if (found != by_qp_.end()) found->second->HandleEvent(qp, type);
}

}  // namespace faultline::internal
