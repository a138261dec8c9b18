#include "transport/rails/batch.h"

#include <map>
#include <type_traits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "transport/verbs/verb_status.h"

namespace faultline::internal {
namespace {

class BatchBuilder {
 public:
  BatchBuilder(ContextCore& core, Batch& batch)
      : memory_(core.memory), batch_(batch) {}

  template <typename Piece>
  absl::Status Build(absl::Span<const Piece> pieces) {
    batch_.segments = std::make_unique_for_overwrite<Segment[]>(pieces.size());
    end_ = batch_.segments.get();
    for (const Piece* piece = pieces.begin(); piece != pieces.end();) {
      if (absl::Status status = Check(piece->local, piece->key, piece->offset);
          !status.ok()) {
        return Annotate(status, absl::StrCat("piece ", piece - pieces.data()));
      }
      piece =
          piece->local.size() == 0 ? piece + 1 : AddRun(piece, pieces.end());
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Check(const ConstBuffer& local, const RemoteKey* key,
                     uint64_t offset) const {
    if (MemoryRegistry::Of(local) == nullptr)
      return absl::InvalidArgumentError("it is no slice of a Region");
    if (key == nullptr) return absl::InvalidArgumentError("it has no key");
    if (!memory_.Allows(local, /*writing=*/batch_.reads))
      return memory_.BufferError(local);
    if (MemoryRegistry::Grants(*key, offset, local.size(), batch_.access()))
      return absl::OkStatus();
    return MemoryRegistry::KeyError(*key, offset, local.size(),
                                    batch_.access());
  }

  // Adds `piece`, which has passed Check, and those after it that go between
  // the same two regions. Of those only the bounds need checking. Returns the
  // first that it leaves.
  template <typename Piece>
  [[gnu::noinline]] const Piece* AddRun(const Piece* piece, const Piece* end) {
    Registration* const registration = MemoryRegistry::Of(piece->local);
    const RemoteKey* const key = piece->key;
    const size_t binding = Bind(registration, key);
    Segment* last = end_;
    *last = {DataOf(piece->local), piece->offset, piece->local.size(), binding};
    uint64_t bytes = last->size;
    while (++piece != end && piece->key == key &&
           MemoryRegistry::Of(piece->local) == registration) {
      char* const data = DataOf(piece->local);
      const size_t size = piece->local.size();
      const uint64_t offset = piece->offset;
      if (!registration->Covers(data, size) || offset > key->size() ||
          size > key->size() - offset) [[unlikely]] {
        break;
      }
      bytes += size;
      if (last->data + last->size == data &&
          last->offset + last->size == offset) {
        last->size += size;
      } else if (size != 0) {
        *++last = {data, offset, size, binding};
      }
    }
    end_ = last + 1;
    batch_.bytes += bytes;
    return piece;
  }

  static char* DataOf(const ConstBuffer& local) {
    return static_cast<char*>(const_cast<void*>(local.data()));
  }

  size_t Bind(Registration* registration, const RemoteKey* key) {
    const auto [known, is_new] =
        bindings_.try_emplace({registration, key}, batch_.bindings.size());
    if (is_new) {
      registration->Use();
      batch_.bindings.push_back({registration, *key});
    }
    return known->second;
  }

  MemoryRegistry& memory_;
  Batch& batch_;
  Segment* end_ = nullptr;  // Of the batch's segments so far.
  // Never iterated.
  std::map<std::pair<Registration*, const RemoteKey*>, size_t> bindings_;
};

template <typename Piece>
absl::StatusOr<std::unique_ptr<Batch>> BuildBatch(
    ContextCore& core, absl::Span<const Piece> pieces,
    const BatchOptions& options) {
  auto batch = std::make_unique<Batch>();
  batch->reads = std::is_same_v<Piece, GetPiece>;
  if (const auto& notify = options.notify) {
    if (notify->payload.size() > BatchNotification::kMostBytes) {
      return absl::InvalidArgumentError(
          absl::StrCat("the notification has ", notify->payload.size(),
                       " bytes; the limit is ", BatchNotification::kMostBytes));
    }
    batch->owes_notification = true;
    batch->notification = {notify->tag, std::string(notify->payload),
                           notify->matching_context};
  }
  if (absl::Status status = BatchBuilder(core, *batch).Build(pieces);
      !status.ok()) {
    return status;
  }
  if (batch->bytes > 0) batch->to_do = {{.bytes = batch->bytes}};
  return batch;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Batch>> Batch::Of(
    ContextCore& core, absl::Span<const PutPiece> pieces,
    const BatchOptions& options) {
  return BuildBatch(core, pieces, options);
}

absl::StatusOr<std::unique_ptr<Batch>> Batch::Of(
    ContextCore& core, absl::Span<const GetPiece> pieces,
    const BatchOptions& options) {
  return BuildBatch(core, pieces, options);
}

Batch::~Batch() {
  for (const Binding& binding : bindings) binding.registration->Drop();
}

}  // namespace faultline::internal
