// Big-endian fields. A message lists its fields once, in a template that takes
// either of these two classes.
#ifndef FAULTLINE_TRANSPORT_HANDSHAKE_CODEC_H_
#define FAULTLINE_TRANSPORT_HANDSHAKE_CODEC_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace faultline::internal {

class FieldWriter {
 public:
  explicit FieldWriter(std::string& out) : out_(out) {}

  // The range is for the reader to check.
  template <typename T>
  void Number(const T& value, uint64_t /*least*/ = 0,
              uint64_t /*most*/ = UINT64_MAX) {
    Put(static_cast<uint64_t>(value), sizeof(T));
  }
  // A trailing field, which an earlier release leaves out.
  template <typename T>
  void Optional(const T& value) {
    Number(value);
  }
  void Text(const std::string& text, size_t /*most*/) {
    Put(text.size(), 2);
    out_ += text;
  }
  template <typename T>
  void Count(const std::vector<T>& items, size_t /*most*/) {
    Put(items.size(), 1);
  }

 private:
  void Put(uint64_t value, size_t bytes) {
    while (bytes-- > 0) out_.push_back(static_cast<char>(value >> (8 * bytes)));
  }

  std::string& out_;
};

// After the first field that is short or out of range, ok() is false and no
// field is changed.
class FieldReader {
 public:
  explicit FieldReader(absl::string_view in) : in_(in) {}

  bool ok() const { return ok_; }

  template <typename T>
  void Number(T& value, uint64_t least = 0, uint64_t most = UINT64_MAX) {
    const uint64_t number = Take(sizeof(T), least, most);
    if (ok_) value = static_cast<T>(number);
  }
  template <typename T>
  void Optional(T& value) {
    if (!in_.empty()) Number(value);
  }
  void Text(std::string& text, size_t most) {
    const uint64_t size = Take(2, 0, most);
    ok_ = ok_ && size <= in_.size();
    if (!ok_) return;
    text.assign(in_.data(), size);
    in_.remove_prefix(size);
  }
  // There is at least one item.
  template <typename T>
  void Count(std::vector<T>& items, size_t most) {
    const uint64_t count = Take(1, 1, most);
    if (ok_) items.resize(count);
  }

 private:
  uint64_t Take(size_t bytes, uint64_t least, uint64_t most) {
    ok_ = ok_ && bytes <= in_.size();
    if (!ok_) return 0;
    uint64_t value = 0;
    for (size_t i = 0; i < bytes; ++i) {
      value = value << 8 | static_cast<uint8_t>(in_[i]);
    }
    in_.remove_prefix(bytes);
    ok_ = value >= least && value <= most;
    return value;
  }

  absl::string_view in_;
  bool ok_ = true;
};

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_HANDSHAKE_CODEC_H_
