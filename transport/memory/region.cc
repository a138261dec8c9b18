// The public classes of transport/memory.h.
#include <cstring>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "transport/memory.h"
#include "transport/memory/registry.h"

namespace faultline {
namespace {

// A key is: version, access, address, size, and then a domain and an rkey for
// each device. Integers are little-endian.
constexpr char kKeyVersion = 1;
constexpr size_t kKeyFixedBytes = 18;
constexpr size_t kKeyEntryBytes = 12;
constexpr size_t kMaxKeyEntries = 256;

template <typename Integer>
void AppendInteger(std::string& bytes, Integer value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

template <typename Integer>
void TakeInteger(absl::string_view& bytes, Integer& value) {
  std::memcpy(&value, bytes.data(), sizeof value);
  bytes.remove_prefix(sizeof value);
}

void RefuseEmpty(const Region::Done& done) {
  if (done) done(absl::FailedPreconditionError("the region is empty"));
}

}  // namespace

std::string RemoteKey::Serialize() const {
  std::string bytes(1, kKeyVersion);
  AppendInteger(bytes, access_);
  AppendInteger(bytes, address_);
  AppendInteger(bytes, size_);
  for (const Entry& entry : entries_) {
    AppendInteger(bytes, entry.domain);
    AppendInteger(bytes, entry.rkey);
  }
  return bytes;
}

absl::StatusOr<RemoteKey> RemoteKey::Parse(absl::string_view bytes) {
  if (!bytes.empty() && bytes[0] != kKeyVersion) {
    return absl::InvalidArgumentError(
        absl::StrCat("a remote key has version ", uint8_t(bytes[0]),
                     ", and this release reads ", int{kKeyVersion}));
  }
  if (bytes.size() <= kKeyFixedBytes ||
      bytes.size() > kKeyFixedBytes + kMaxKeyEntries * kKeyEntryBytes ||
      (bytes.size() - kKeyFixedBytes) % kKeyEntryBytes != 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("a remote key cannot be ", bytes.size(), " bytes long"));
  }
  bytes.remove_prefix(1);
  RemoteKey key;
  TakeInteger(bytes, key.access_);
  TakeInteger(bytes, key.address_);
  TakeInteger(bytes, key.size_);
  if (key.size_ > UINT64_MAX - key.address_) {
    return absl::InvalidArgumentError(
        "a remote key runs past the address space");
  }
  while (!bytes.empty()) {
    Entry& entry = key.entries_.emplace_back();
    TakeInteger(bytes, entry.domain);
    TakeInteger(bytes, entry.rkey);
  }
  return key;
}

Region::Region() = default;
Region::Region(Region&& other) noexcept = default;

Region& Region::operator=(Region&& other) noexcept {
  if (this != &other) {
    Deregister(nullptr);
    state_ = std::move(other.state_);
  }
  return *this;
}

Region::~Region() { Deregister(nullptr); }

size_t Region::size() const { return state_ ? state_->registration->size : 0; }

Buffer Region::Slice(size_t offset, size_t length) const {
  if (!state_) return {nullptr, length};
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  Buffer slice(reinterpret_cast<void*>(state_->registration->address + offset),
               length);
  slice.region_ = state_.get();
  return slice;
}

absl::StatusOr<RemoteKey> Region::Key() const {
  if (!state_ || state_->registration->registry == nullptr) {
    return absl::FailedPreconditionError(
        "the region is empty, or its context has gone");
  }
  return state_->registration->registry->KeyOf(*state_->registration);
}

void Region::Revoke(Done done) {
  if (!state_) return RefuseEmpty(done);
  internal::Registration* old = state_->registration;
  internal::MemoryRegistry* registry = old->registry;
  const std::shared_ptr<internal::Retirement> retirement = old->retirement;
  const uint64_t generation = old->generation;
  // Once the context has gone, no key can be made, and so no successor.
  if (registry != nullptr) {
    state_->registration =
        registry->Create(All().data(), old->size, old->options, retirement);
    old->Drop();
  }
  retirement->Await(generation, std::move(done));
}

void Region::Deregister(Done done) {
  if (!state_) return RefuseEmpty(done);
  internal::Registration* last = std::exchange(state_, nullptr)->registration;
  const std::shared_ptr<internal::Retirement> retirement = last->retirement;
  const uint64_t generation = last->generation;
  last->Drop();
  retirement->Await(generation, std::move(done));
}

}  // namespace faultline
