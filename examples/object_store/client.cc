#include "examples/object_store/client.h"

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"

namespace object_store {
namespace {

constexpr absl::Duration kTimeout = absl::Seconds(30);

}  // namespace

absl::Status Client::Put(absl::string_view name, std::string object) {
  return Call(Method::kPut, name,
              std::make_shared<std::string>(std::move(object)))
      .status();
}

absl::StatusOr<std::string> Client::Get(absl::string_view name,
                                        size_t max_bytes) {
  const auto memory = std::make_shared<std::string>(max_bytes, '\0');
  const absl::StatusOr<uint64_t> size = Call(Method::kGet, name, memory);
  if (!size.ok()) return size.status();
  return memory->substr(0, *size);
}

absl::StatusOr<uint64_t> Client::Call(
    Method method, absl::string_view name,
    const std::shared_ptr<std::string>& memory) {
  if (name.size() > kMaxNameBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("a name can have at most ", kMaxNameBytes, " bytes"));
  }
  // After a timeout the server may yet use the key. The region owns the memory,
  // so that is not freed or reused until the key is really dead.
  const absl::StatusOr<faultline::Region> region =
      context_.Register(memory->data(), memory->size(),
                        {.remote_read = method == Method::kPut,
                         .remote_write = method == Method::kGet,
                         .owner = memory});
  if (!region.ok()) return region.status();
  const absl::StatusOr<faultline::RemoteKey> key = region->Key();
  if (!key.ok()) return key.status();

  const Request request = {++last_tag_, method,
                           static_cast<uint32_t>(name.size())};
  const std::string message =
      absl::StrCat(absl::string_view(reinterpret_cast<const char*>(&request),
                                     sizeof request),
                   name, key->Serialize());
  faultline::Completion done = context_.Await(
      [&](faultline::Callback&& sent) {
        return server_.SendActive(kRequestHandler, message, std::move(sent));
      },
      kTimeout);
  if (!done.status.ok()) return done.status;

  const auto reply = std::make_shared<Reply>();
  done =
      server_.ReceiveAndWait(request.reply_tag, {reply.get(), sizeof(Reply)},
                             {.timeout = kTimeout, .on_release = [reply] {}});
  if (!done.status.ok()) return done.status;
  if (reply->code == 0) return reply->object_bytes;
  return absl::Status(static_cast<absl::StatusCode>(reply->code),
                      absl::StrCat("the server could not serve ", name));
}

}  // namespace object_store
