#include "faults/trace/trace_line.h"

#include <cassert>
#include <climits>
#include <variant>

#include "absl/strings/str_cat.h"

namespace faultline::faults {
namespace {

// Each byte of a value has seven of its bits, the lowest first.
constexpr int kBitsInAValueByte = 7;
constexpr uint8_t kMoreBytes = 1 << kBitsInAValueByte;

}  // namespace

std::optional<size_t> TraceLine::IndexOf(absl::string_view key) const {
  for (size_t i = 0; i < shape_->fields.size(); ++i) {
    if (shape_->fields[i].key == key) return i;
  }
  return std::nullopt;
}

uint64_t TraceLine::ValueAt(size_t index) const {
  auto byte = shape_->store->values_.begin() + offset_;
  for (; index > 0; ++byte) index -= *byte < kMoreBytes ? 1 : 0;
  uint64_t value = 0;
  for (int shift = 0;; shift += kBitsInAValueByte, ++byte) {
    value |= static_cast<uint64_t>(*byte % kMoreBytes) << shift;
    if (*byte < kMoreBytes) return value;
  }
}

absl::string_view TraceLine::host() const {
  return shape_->store->texts_[ValueAt(0)];
}

std::vector<TraceField> TraceLine::fields() const {
  std::vector<TraceField> all;
  for (const auto& [key, is_text] : shape_->fields) {
    all.push_back(is_text ? TraceField{key, Text(key)}
                          : TraceField{key, Number(key)});
  }
  return all;
}

absl::string_view TraceLine::Text(absl::string_view key) const {
  const std::optional<size_t> index = IndexOf(key);
  if (!index || !shape_->fields[*index].is_text) return {};
  return shape_->store->texts_[ValueAt(*index + 1)];
}

int64_t TraceLine::Number(absl::string_view key, int64_t otherwise) const {
  const std::optional<size_t> index = IndexOf(key);
  if (!index || shape_->fields[*index].is_text) return otherwise;
  return static_cast<int64_t>(ValueAt(*index + 1));
}

std::optional<int> TraceLine::Named(absl::string_view key,
                                    const NameTable& names) const {
  const int64_t value = Number(key, -1);
  if (value >= 0 && value <= INT_MAX) return static_cast<int>(value);
  const absl::string_view name = Text(key);
  return name.empty() ? std::nullopt : names.Parse(name);
}

TraceLine LineStore::Add(const TraceEvent& event, int number) {
  assert(values_.size() <= UINT32_MAX);
  TraceLine line;
  line.time_ns = event.time_ns;
  line.number = number;
  line.offset_ = static_cast<uint32_t>(values_.size());
  line.shape_ = &ShapeOf(event);
  Append(Intern(event.host));
  for (const TraceField& field : event.fields) {
    const auto* text = std::get_if<absl::string_view>(&field.value);
    Append(text != nullptr
               ? Intern(*text)
               : static_cast<uint64_t>(std::get<int64_t>(field.value)));
  }
  return line;
}

uint32_t LineStore::Intern(absl::string_view text) {
  const auto known = numbers_of_texts_.find(text);
  if (known != numbers_of_texts_.end()) return known->second;
  const auto number = static_cast<uint32_t>(texts_.size());
  numbers_of_texts_.emplace(texts_.emplace_back(text), number);
  return number;
}

const LineShape& LineStore::ShapeOf(const TraceEvent& event) {
  const auto is_text = [](const TraceField& field) {
    return std::holds_alternative<absl::string_view>(field.value);
  };
  signature_.clear();
  absl::StrAppend(&signature_, event.kind.size(), ":", event.kind);
  for (const TraceField& field : event.fields) {
    absl::StrAppend(&signature_, field.key.size(), is_text(field) ? "t" : "n",
                    field.key);
  }
  const LineShape*& known = shapes_by_signature_[signature_];
  if (known != nullptr) return *known;
  LineShape& shape =
      shapes_.emplace_back(LineShape{this, texts_[Intern(event.kind)], {}});
  for (const TraceField& field : event.fields)
    shape.fields.push_back({texts_[Intern(field.key)], is_text(field)});
  return *(known = &shape);
}

void LineStore::Append(uint64_t value) {
  for (; value >= kMoreBytes; value >>= kBitsInAValueByte)
    values_.push_back(static_cast<uint8_t>(value | kMoreBytes));
  values_.push_back(static_cast<uint8_t>(value));
}

}  // namespace faultline::faults
