#include "transport/channel/wire.h"

#include "absl/strings/str_cat.h"

namespace faultline::internal {
namespace {

// Both call `field` with each field, in the order of the wire.
template <typename Self, typename Field>
void BaseFields(Self& parameters, Field field) {
  field(parameters.domain);
  field(parameters.message_buffer_bytes);
  field(parameters.windows);
  field(parameters.wants_rendezvous);
}

template <typename Self, typename Field>
void ExtensionFields(Self& extension, Field field) {
  field(extension.epoch);
  field(extension.withheld);
  field(extension.pads);
  field(extension.history.endpoint);
  field(extension.history.sent);
  field(extension.history.confirmed);
}

absl::Status CheckParameters(const Parameters& parameters) {
  for (int flow = 0; flow < kCreditedFlows; ++flow) {
    const int window = parameters.windows[flow];
    if (window > kMaxWindow ||
        (flow == kControl && window < kMinControlWindow)) {
      return absl::InvalidArgumentError(
          absl::StrCat("the peer's receive_depth cannot be ", window));
    }
  }
  if (parameters.message_buffer_bytes < kMinBufferBytes) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the peer's buffer_bytes cannot be ", parameters.message_buffer_bytes));
  }
  return absl::OkStatus();
}

}  // namespace

std::string Parameters::Serialize() const {
  std::string bytes;
  const auto append = [&bytes](const auto& field) {
    bytes.append(reinterpret_cast<const char*>(&field), sizeof field);
  };
  BaseFields(*this, append);
  if (!extension.has_value()) return bytes;
  ExtensionFields(*extension, append);
  append(static_cast<uint8_t>(extension->history.latest.size()));
  for (const Label& label : extension->history.latest) {
    append(label.tag);
    append(label.context);
  }
  return bytes;
}

absl::StatusOr<Parameters> Parameters::Parse(absl::string_view bytes) {
  const size_t given = bytes.size();
  bool whole = true;
  const auto take = [&](auto& field) {
    whole &= bytes.size() >= sizeof field;
    if (!whole) return;
    std::memcpy(&field, bytes.data(), sizeof field);
    bytes.remove_prefix(sizeof field);
  };
  Parameters parameters;
  BaseFields(parameters, take);
  if (!bytes.empty()) {
    Extension& extension = parameters.extension.emplace();
    ExtensionFields(extension, take);
    uint8_t labels = 0;
    take(labels);
    extension.history.latest.resize(labels);
    for (Label& label : extension.history.latest) {
      take(label.tag);
      take(label.context);
    }
  }
  if (!whole) {
    return absl::InvalidArgumentError(
        absl::StrCat("the peer's lane parameters are only ", given, " bytes"));
  }
  if (absl::Status status = CheckParameters(parameters); !status.ok()) {
    return status;
  }
  return parameters;
}

}  // namespace faultline::internal
