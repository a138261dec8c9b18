#include "faults/report/results.h"

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "faults/plan/format.h"
#include "faults/report/summary.h"
#include "faults/report/text.h"
#include "faults/search/catalog.h"
#include "faults/search/signature.h"
#include "rapidjson/encodings.h"
#include "rapidjson/memorystream.h"
#include "rapidjson/prettywriter.h"
#include "rapidjson/stringbuffer.h"
#include "stacks/call_stack.h"

namespace faultline::faults {
namespace {

constexpr int kResultsFormat = 1;

// A program may print any bytes. Neither XML nor JSON can hold them all.
std::string Representable(absl::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    rapidjson::MemoryStream next(bytes.data(), bytes.size());
    unsigned code = 0;
    const bool fits = rapidjson::UTF8<>::Decode(next, &code) &&
                      (code >= ' ' || code == '\n' || code == '\t') &&
                      code != 0xfffe && code != 0xffff;
    const size_t length = fits ? next.Tell() : 1;
    absl::StrAppend(&text, fits ? bytes.substr(0, length) : "\uFFFD");
    bytes.remove_prefix(length);
  }
  return text;
}

std::string Xml(absl::string_view bytes) {
  return EscapeHtml(Representable(bytes));
}

class JsonResults {
 public:
  explicit JsonResults(const ReportOptions& options) : options_(options) {}

  std::string Format(const SearchResult& result) && {
    json_.SetIndent(' ', 2);
    json_.StartObject();
    Number("format", kResultsFormat);
    Text("title", options_.title);
    Truth("passed", Passes(result, options_));
    Truth("out_of_time", result.out_of_time);
    Number("milliseconds", absl::ToInt64Milliseconds(result.elapsed));
    WriteCells(result);
    List("failures", result.failures, &JsonResults::WriteFailure);
    json_.Key("known");
    json_.StartArray();
    for (const KnownCount& known : KnownCountsOf(result, options_)) {
      json_.StartObject();
      Text("signature", known.entry->signature.ToString());
      Number("line", known.entry->line);
      Number("cells", known.cells);
      json_.EndObject();
    }
    json_.EndArray();
    List("call_sites", result.call_sites, &JsonResults::WriteCallSite);
    json_.EndObject();
    return absl::StrCat(buffer_.GetString(), "\n");
  }

 private:
  void Text(const char* key, absl::string_view value) {
    json_.Key(key);
    json_.String(Representable(value).c_str());
  }
  void Number(const char* key, uint64_t value) {
    json_.Key(key);
    json_.Uint64(value);
  }
  void Truth(const char* key, bool value) {
    json_.Key(key);
    json_.Bool(value);
  }
  template <typename Item>
  void List(const char* key, const std::vector<Item>& items,
            void (JsonResults::*write)(const Item&)) {
    json_.Key(key);
    json_.StartArray();
    for (const Item& item : items) {
      json_.StartObject();
      (this->*write)(item);
      json_.EndObject();
    }
    json_.EndArray();
  }

  void WriteCells(const SearchResult& result) {
    const OutcomeCounts total = result.total();
    json_.Key("cells");
    json_.StartObject();
    Number("total", total.total());
    Number("recovered", total.recovered);
    Number("failed_cleanly", total.failed_cleanly);
    Number("findings", total.findings);
    Number("known", total.known);
    Number("not_reached", total.not_reached);
    Number("resumed", result.resumed);
    json_.EndObject();
  }

  void WriteFrame(const stacks::Frame& frame) {
    Text("function", frame.function);
    Text("file", frame.file);
    Number("line", frame.line);
    Text("module", frame.module);
    Number("offset", frame.offset);
  }

  void WriteStack(const sim::FindingStack& stack) {
    Text("title", stack.title);
    List("frames", stacks::Symbolize(stack.addresses).frames,
         &JsonResults::WriteFrame);
  }

  void WriteFailure(const Failure& failure) {
    const sim::Finding& finding = failure.findings.front();
    Text("kind", sim::FindingKindName(finding.kind));
    Text("message", finding.message);
    Text("signature", StableSignature::Of(finding, failure.plan).ToString());
    Truth("fails_the_search", Counts(failure, options_));
    Truth("needs_misbehaving_driver", NeedsMisbehaviour(failure.plan));
    Number("cells", failure.cells);
    List("stacks", finding.stacks, &JsonResults::WriteStack);
    Text("plan", FormatPlan(failure.plan));
    Text("replay", FormatReplay(failure.plan, options_));
    Text("report", DescribeFindings(failure));
  }

  void WriteCallSite(const CallSite& site) {
    Text("verb", site.verb);
    Truth("failed", site.failed);
    List("frames", site.frames, &JsonResults::WriteFrame);
  }

  const ReportOptions& options_;
  rapidjson::StringBuffer buffer_;
  rapidjson::PrettyWriter<rapidjson::StringBuffer> json_{buffer_};
};

}  // namespace

std::string FormatJson(const SearchResult& result,
                       const ReportOptions& options) {
  return JsonResults(options).Format(result);
}

std::string FormatJunit(const SearchResult& result,
                        const ReportOptions& options) {
  ReportOptions plain = options;
  plain.color = false;
  const std::string suite = Xml(options.title);
  const double seconds = absl::ToDoubleSeconds(result.elapsed);
  std::string cases = absl::StrFormat(
      "<testcase classname=\"%s\" name=\"search\" time=\"%.3f\">"
      "<system-out>%s</system-out></testcase>\n",
      suite, seconds, Xml(FormatTable(result, plain)));
  int failures = 0;
  int skipped = 0;
  for (const Failure& failure : result.failures) {
    const sim::Finding& finding = failure.findings.front();
    const std::optional<stacks::Frame> place = PlaceOf(finding);
    const bool counts = Counts(failure, options);
    ++(counts ? failures : skipped);
    absl::StrAppendFormat(
        &cases,
        "<testcase classname=\"%1$s\" name=\"%2$s\"%3$s><%4$s "
        "message=\"%5$s\">%6$s</%4$s></testcase>\n",
        suite, Xml(StableSignature::Of(finding, failure.plan).ToString()),
        place && place->line != 0
            ? absl::StrFormat(" file=\"%s\" line=\"%d\"", Xml(place->file),
                              place->line)
            : "",
        counts ? "failure" : "skipped", Xml(Headline(finding)),
        Xml(FormatFailure(failure, plain)));
  }
  for (const KnownCount& known : KnownCountsOf(result, options)) {
    if (known.cells == 0) continue;
    ++skipped;
    absl::StrAppendFormat(&cases,
                          "<testcase classname=\"%s\" name=\"%s\"><skipped "
                          "message=\"a known finding, in %s\"/></testcase>\n",
                          suite, Xml(known.entry->signature.ToString()),
                          Counted(known.cells, "cell"));
  }
  return absl::StrFormat(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n"
      "<testsuite name=\"%s\" tests=\"%d\" failures=\"%d\" errors=\"0\" "
      "skipped=\"%d\" time=\"%.3f\">\n%s</testsuite>\n</testsuites>\n",
      suite, 1 + failures + skipped, failures, skipped, seconds, cases);
}

}  // namespace faultline::faults
