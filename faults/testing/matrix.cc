#include "faults/testing/matrix.h"

#include <fnmatch.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "faults/apply/simulator_checks.h"
#include "faults/flags/command_line.h"
#include "faults/plan/parse.h"
#include "faults/plan/words.h"
#include "faults/report/report.h"
#include "faults/search/cell_runner.h"
#include "faults/search/search.h"
#include "faults/testing/matrix_flags.h"
#include "faults/testing/matrix_subject.h"
#include "faults/testing/replay.h"
#include "gtest/gtest.h"

namespace faultline::faults {
namespace {

constexpr int kExitBadUsage = 2;

bool in_matrix_main = false;

std::vector<Matrix>& AllMatrices() {
  static auto* const matrices = new std::vector<Matrix>;
  return *matrices;
}

// Under any other main the matrices would be left out, and the test would pass.
class MainGuard final : public ::testing::EmptyTestEventListener {
  void OnTestProgramStart(const ::testing::UnitTest&) override {
    if (in_matrix_main) return;
    std::fputs(
        "faultline: this test has a FAULT_MATRIX, which its main would not "
        "run. Drop gtest_main, or call faultline::faults::MatrixMain.\n",
        stderr);
    std::_Exit(kExitBadUsage);
  }
};

// Its body returns an error if it could not run.
class FunctionTest final : public ::testing::Test {
 public:
  explicit FunctionTest(std::function<absl::Status()> body)
      : body_(std::move(body)) {}

 private:
  void TestBody() override {
    const absl::Status status = body_();
    if (!status.ok()) FAIL() << status.message();
  }

  const std::function<absl::Status()> body_;
};

std::string Environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool UnderBazelTest() {
  return !Environment("TEST_TARGET").empty() &&
         Environment("BUILD_WORKING_DIRECTORY").empty();
}

absl::string_view BaseName(absl::string_view path) {
  return path.substr(path.rfind('/') + 1);
}

// The matrix that a plan's file is named after, if any.
const Matrix* OwnerOf(absl::string_view path) {
  for (const Matrix& matrix : RegisteredMatrices()) {
    if (absl::StartsWith(BaseName(path), matrix.full_name() + ".")) {
      return &matrix;
    }
  }
  return nullptr;
}

// What the searches of one program have in common.
struct SharedSearchState {
  std::optional<KnownFindings> known;
  bool partial = false;  // Some search has left cells to another.
};

// The tests of one matrix. Each holds a copy.
class MatrixTests {
 public:
  MatrixTests(const Matrix& matrix, const MatrixFlags& flags,
              SharedSearchState& shared, std::string program)
      : matrix_(matrix),
        flags_(flags),
        shared_(shared),
        program_(std::move(program)) {
    if (!absl::SimpleAtoi(Environment("GTEST_TOTAL_SHARDS"), &shards_)) {
      shards_ = 1;
    }
  }

  // GoogleTest deals tests out to shards in turn, so each gets one part of
  // every search.
  void Register() const {
    for (const std::string& profile : flags_.profiles) {
      for (int shard = 0; shard < shards_; ++shard) {
        const std::string variant = absl::StrCat(
            BaseName(profile),
            shards_ == 1 ? "" : absl::StrCat("/", shard + 1, "_of_", shards_));
        Add(variant, [*this, profile, shard, variant] {
          return RunSearch(profile, shard, variant);
        });
      }
    }
    for (const std::string& path : flags_.regressions) {
      if (OwnerOf(path) != nullptr && OwnerOf(path) != &matrix_) continue;
      Add(absl::StrCat("plan/", absl::StripPrefix(
                                    absl::StripSuffix(BaseName(path), ".plan"),
                                    matrix_.full_name() + ".")),
          [*this, path] { return RunRegression(path); });
    }
  }

 private:
  void Add(absl::string_view variant,
           const std::function<absl::Status()>& body) const {
    ::testing::RegisterTest(
        matrix_.suite.c_str(), absl::StrCat(matrix_.name, "/", variant).c_str(),
        nullptr, nullptr, matrix_.file, matrix_.line,
        [body]() -> ::testing::Test* { return new FunctionTest(body); });
  }

  SearchOptions OptionsFor(const MatrixSubject& subject,
                           const std::string& profile) const {
    SearchOptions options = {.base = {.device = profile}};
    flags_.defaults.ApplyTo(options);
    options = subject.Configure(std::move(options));
    flags_.overrides.ApplyTo(options);
    flags_.search.ApplyTo(options);
    if (shared_.known) options.known = &*shared_.known;
    options.first_seed = flags_.first_seed.value_or(options.first_seed);
    options.soak = flags_.soak.value_or(options.soak);
    options.max_workload_shrink_runs =
        flags_.shrink_runs.value_or(options.max_workload_shrink_runs);
    WorkerOptions& workers = options.workers;
    workers.process_per_cell |= flags_.process_per_cell;
    workers.cell_timeout = flags_.cell_timeout.value_or(workers.cell_timeout);
    // `bazel test` sets one core aside for a test.
    const bool one_core = UnderBazelTest() && !flags_.soak.has_value();
    workers.jobs = static_cast<int>(flags_.jobs.value_or(one_core ? 1 : 0));
    return options;
  }

  ReportOptions ReportOptionsFor(absl::string_view variant,
                                 const std::string& plan_file = "") const {
    const std::string target = Environment("TEST_TARGET");
    const std::string program =
        target.empty() ? ShellQuote(program_)
                       : absl::StrCat("bazel run ", ShellQuote(target), " --");
    return {.title = absl::StrCat(matrix_.full_name(), "/", variant),
            .replay = program + " --replay=" + ShellQuote(matrix_.full_name()),
            .plan_file = plan_file,
            .known = shared_.known ? &*shared_.known : nullptr};
  }

  absl::Status RunSearch(const std::string& profile, int shard,
                         const std::string& variant) const {
    absl::StatusOr<MatrixSubject> subject = MatrixSubject::Create(matrix_);
    if (!subject.ok()) return subject.status();
    SearchOptions options = OptionsFor(*subject, profile);
    const SearchFlags& search = flags_.search;
    options.shard = search.shard * shards_ + shard;
    options.shards = search.shards * shards_;
    options.progress = ProgressPrinter();
    const std::string name = absl::StrCat(
        matrix_.full_name(), ".", variant,
        search.shards == 1
            ? ""
            : absl::StrCat(".", search.shard + 1, "_of_", search.shards));
    const absl::StatusOr<std::string> stem = PrepareReport(flags_.out, name);
    if (!stem.ok()) return stem.status();
    options.trace_failures = !stem->empty();
    if (!flags_.out.empty()) options.journal.path = *stem + ".journal";
    const absl::StatusOr<SearchResult> result = Search(*subject, options);
    if (!result.ok()) return result.status();
    shared_.partial |= result->out_of_time || options.shards > 1;

    absl::PrintF("%s", FormatTable(*result, {.color = WantsColor(STDOUT_FILENO),
                                             .known = options.known}));
    RecordCounts(*result);
    const absl::StatusOr<std::vector<std::string>> plans =
        WriteReport(*result, ReportOptionsFor(variant), flags_.out, name);
    for (size_t i = 0; i < result->failures.size(); ++i) {
      const bool saved = plans.ok() && i < plans->size();
      // Bazel moves a test's outputs when it ends.
      const bool stays = saved && (!flags_.out.empty() || !UnderBazelTest());
      std::string text =
          FormatFailure(result->failures[i],
                        ReportOptionsFor(variant, stays ? (*plans)[i] : ""));
      if (saved) {
        absl::StrAppend(
            &text, "The plan is saved as ", BaseName((*plans)[i]), " in ",
            flags_.out.empty() ? "the test's outputs" : flags_.out, ".\n");
      }
      ADD_FAILURE_AT(matrix_.file, matrix_.line) << text;
    }
    // A limit that is meant for another matrix may leave this one nothing.
    if (result->tested_nothing() &&
        (result->hosts.empty() || !search.limits_faults())) {
      return absl::FailedPreconditionError(
          "the scenario reached no fault site, so nothing was tested: its "
          "tasks must call verbs through host.backend() or "
          "//verbs_sim:ibverbs");
    }
    return plans.status();
  }

  static void RecordCounts(const SearchResult& result) {
    const OutcomeCounts total = result.total();
    if (result.workloads.possible != 0) {
      ::testing::Test::RecordProperty("workloads",
                                      absl::StrCat(result.workloads.possible));
    }
    for (const auto& [key, count] :
         {std::pair("cells", total.total()),
          std::pair("recovered", total.recovered),
          std::pair("failed_cleanly", total.failed_cleanly),
          std::pair("findings", total.findings),
          std::pair("not_reached", total.not_reached)}) {
      ::testing::Test::RecordProperty(key, absl::StrCat(count));
    }
  }

  // On the plan's own device, or else on each profile.
  absl::Status RunRegression(const std::string& path) const {
    const absl::StatusOr<Plan> given = LoadPlan(path, {}, SimulatorChecks());
    if (!given.ok()) return given.status();
    absl::StatusOr<MatrixSubject> subject = MatrixSubject::Create(
        matrix_,
        {.rules_must_fire = true, .enforce_expectations = flags_.expect});
    if (!subject.ok()) return subject.status();
    std::vector<Plan> plans(given->device.empty() ? flags_.profiles.size() : 1,
                            subject->Complete(*given));
    for (size_t i = 0; i < plans.size(); ++i) {
      if (plans[i].device.empty()) plans[i].device = flags_.profiles[i];
    }
    SearchOptions options = OptionsFor(*subject, plans.front().device);
    options.known = nullptr;  // Its bug is meant to have been mended.
    const auto cells =
        CellRunner(*subject, options)
            .Run({.cells = plans.size()}, [&](size_t i) { return plans[i]; });
    if (!cells.ok()) return cells.status();
    for (size_t i = 0; i < plans.size(); ++i) {
      if ((*cells)[i].findings.empty()) continue;
      ADD_FAILURE_AT(path.c_str(), 1) << FormatFailure(
          {plans[i], (*cells)[i].findings, 1}, ReportOptionsFor(path, path));
    }
    return absl::OkStatus();
  }

  const Matrix& matrix_;
  const MatrixFlags& flags_;
  SharedSearchState& shared_;
  std::string program_;
  int shards_ = 1;
};

// Adds the tests of each matrix whose own name one of `patterns` matches.
std::string WithTestsOfMatrices(absl::string_view patterns) {
  const std::vector<std::string> given = absl::StrSplit(patterns, ':');
  std::string all(patterns);
  for (const std::string& pattern : given) {
    for (const Matrix& matrix : RegisteredMatrices()) {
      if (fnmatch(pattern.c_str(), matrix.full_name().c_str(), 0) == 0 &&
          !absl::EndsWith(pattern, "*")) {
        absl::StrAppend(&all, ":", matrix.full_name(), "/*");
      }
    }
  }
  return all;
}

// A filter is "WANTED" or "WANTED-UNWANTED".
void LetFilterNameMatrices() {
  std::vector<std::string> halves =
      absl::StrSplit(GTEST_FLAG_GET(filter), absl::MaxSplits('-', 1));
  for (std::string& half : halves) half = WithTestsOfMatrices(half);
  GTEST_FLAG_SET(filter, absl::StrJoin(halves, "-"));
}

// `words` are those that GoogleTest has left.
std::string ExplainUsage(const absl::Status& refusal,
                         const std::vector<std::string>& words) {
  for (const std::string& word : words) {
    if (!absl::StartsWith(word, "--gtest")) continue;
    return absl::StrCat("GoogleTest does not take ", Shown(word),
                        ": check the name and the value, and join them with "
                        "'=', as in --gtest_filter=Suite.Name");
  }
  return std::string(refusal.message());
}

int Refuse(const absl::Status& status) {
  absl::FPrintF(stderr, "faultline: %s\n", status.message());
  return kExitBadUsage;
}

int RunMatrices(const MatrixFlags& flags, const std::string& program) {
  if (flags.search.resume && flags.out.empty()) {
    return Refuse(absl::InvalidArgumentError("--resume needs --out"));
  }
  auto known = flags.search.LoadKnown();
  if (!known.ok()) return Refuse(known.status());
  SharedSearchState shared = {*std::move(known)};
  for (const Matrix& matrix : RegisteredMatrices()) {
    MatrixTests(matrix, flags, shared, program).Register();
  }
  LetFilterNameMatrices();
  const int status = RUN_ALL_TESTS();
  if (!shared.known || GTEST_FLAG_GET(list_tests)) return status;
  const bool partial = shared.partial || flags.search.limits_faults() ||
                       GTEST_FLAG_GET(filter) != "*";
  absl::PrintF("%s", FormatKnownChanges(*shared.known, partial));
  const absl::Status saved =
      shared.known->learns() ? shared.known->Save() : absl::OkStatus();
  return saved.ok() ? status : Refuse(saved);
}

}  // namespace

bool RegisterMatrix(Matrix matrix) {
  if (AllMatrices().empty()) {
    ::testing::UnitTest::GetInstance()->listeners().Append(new MainGuard);
  }
  AllMatrices().push_back(std::move(matrix));
  return true;
}

const std::vector<Matrix>& RegisteredMatrices() { return AllMatrices(); }

const Matrix* FindMatrix(absl::string_view full_name) {
  for (const Matrix& matrix : AllMatrices()) {
    if (matrix.full_name() == full_name) return &matrix;
  }
  return nullptr;
}

int MatrixMain(int argc, char** argv) {
  in_matrix_main = true;
  ::testing::InitGoogleTest(&argc, argv);
  MatrixFlags flags;
  const std::vector<std::string> words(argv + 1, argv + argc);
  const absl::StatusOr<CommandLine> line =
      ParseCommandLine(flags.MakeUsage(), words);
  if (!line.ok()) {
    return Refuse(absl::InvalidArgumentError(
        absl::StrCat(ExplainUsage(line.status(), words), "\nSee --help.")));
  }
  if (!line->help.empty()) {
    absl::PrintF("\n%s", line->help);  // After GoogleTest's own.
    return EXIT_SUCCESS;
  }
  for (const Matrix& matrix : RegisteredMatrices()) {
    if (FindMatrix(matrix.full_name()) != &matrix) {
      return Refuse(absl::AlreadyExistsError(
          absl::StrCat(matrix.file, ":", matrix.line, ": there is already a ",
                       "matrix called ", matrix.full_name())));
    }
  }
  if (flags.replays()) {
    const absl::StatusOr<bool> clean = ReplayCell(flags);
    if (!clean.ok()) return Refuse(clean.status());
    return *clean ? EXIT_SUCCESS : EXIT_FAILURE;
  }
  return RunMatrices(flags, argv[0]);
}

}  // namespace faultline::faults
