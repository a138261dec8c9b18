#include "faults/search/journal.h"

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <functional>
#include <set>
#include <string_view>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "text/input_file.h"

namespace faultline::faults {
namespace {

// Only the program that wrote a journal reads it, so this is no format to keep.
// The first record is empty, and its key stands for what was searched.
struct JournalRecord {
  uint64_t key;
  uint64_t size;
  uint64_t checksum;
};

uint64_t QuickHash(std::string_view bytes) {
  return std::hash<std::string_view>()(bytes);
}

uint64_t IdentityOf(const JournalOptions& options) {
  std::string hashes = options.settings;
  std::set<absl::string_view> environment;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    const absl::string_view text = *variable;
    const absl::string_view name = text.substr(0, text.find('='));
    // A shell changes these by itself.
    if (name != "_" && name != "OLDPWD" && name != "SHLVL") {
      environment.insert(text);
    }
  }
  absl::StrAppend(&hashes, absl::StrJoin(environment, "\n"));
  std::set<std::string> files = options.files;
  files.insert("/proc/self/exe");
  for (const std::string& path : files) {
    std::error_code error;
    if (!std::filesystem::is_regular_file(path, error)) continue;
    absl::StrAppend(&hashes, " ",
                    QuickHash(ReadInput(path, SIZE_MAX / 2).value_or("")));
  }
  return QuickHash(hashes);
}

absl::Status CannotKeep(const std::string& path) {
  return absl::UnavailableError(
      absl::StrCat("cannot write ", path, ": ", std::strerror(errno)));
}

}  // namespace

absl::StatusOr<Journal> Journal::Open(const JournalOptions& options) {
  Journal journal;
  journal.path_ = options.path;
  const uint64_t identity = IdentityOf(options);
  const std::string bytes =
      options.resume ? ReadInput(options.path, SIZE_MAX / 2).value_or("") : "";
  // It ends at a record that a kill has cut short.
  size_t kept = 0;
  for (JournalRecord record = {}; bytes.size() - kept >= sizeof record;
       kept += sizeof record + record.size) {
    std::memcpy(&record, &bytes[kept], sizeof record);
    std::string body = bytes.substr(kept + sizeof record, record.size);
    if (body.size() != record.size || QuickHash(body) != record.checksum ||
        (kept == 0 && record.key != identity)) {
      break;
    }
    journal.earlier_[record.key] = std::move(body);
  }
  journal.was_outdated_ = kept == 0 && !bytes.empty();
  journal.file_.reset(std::fopen(options.path.c_str(), "ae"));
  if (journal.file_ == nullptr ||
      ftruncate(fileno(journal.file_.get()), static_cast<off_t>(kept)) != 0) {
    return CannotKeep(options.path);
  }
  if (kept != 0) return journal;
  if (absl::Status status = journal.Append(identity, ""); !status.ok()) {
    return status;
  }
  return journal;
}

std::optional<CellResult> Journal::Find(const std::string& cell) const {
  const auto found = earlier_.find(QuickHash(cell));
  if (found == earlier_.end()) return std::nullopt;
  return DecodeCellResult(found->second);
}

absl::Status Journal::Add(const std::string& cell, CellResult result) {
  std::string bytes;
  EncodeCellResult(result, bytes);
  return Append(QuickHash(cell), bytes);
}

absl::Status Journal::Append(uint64_t key, const std::string& bytes) {
  const JournalRecord record = {key, bytes.size(), QuickHash(bytes)};
  std::fwrite(&record, sizeof record, 1, file_.get());
  std::fwrite(bytes.data(), 1, bytes.size(), file_.get());
  return std::fflush(file_.get()) == 0 && std::ferror(file_.get()) == 0
             ? absl::OkStatus()
             : CannotKeep(path_);
}

}  // namespace faultline::faults
