#include "faults/flags/command_line.h"

#include <optional>
#include <string>
#include <vector>

#include "gtest/gtest.h"

namespace faultline::faults {
namespace {

using Words = std::vector<std::string>;

class CommandLineTest : public testing::Test {
 protected:
  Words OperandsOf(Operands operands, const Words& words) {
    usage_.operands = operands;
    return ParseCommandLine(usage_, words).value().operands;
  }

  std::string ErrorOf(const Words& words) {
    return std::string(ParseCommandLine(usage_, words).status().message());
  }

  int seed_ = 0;
  bool leaks_ = false;
  Words faults_;
  std::optional<absl::Duration> timeout_;
  Usage usage_ = {.name = "tool",
                  .summary = "do it",
                  .flags = {{"seed", "N", "a seed", Into(seed_, 1, 9)},
                            {"leaks", "", "a switch", Into(leaks_)},
                            {"fault", "RULE", "a rule", Into(faults_), true},
                            {"timeout", "DURATION", "", Into(timeout_)}},
                  .operands = Operands::kOne,
                  .operand_name = "FILE",
                  .example = "tool -"};
};

TEST_F(CommandLineTest, ACommandKeepsItsOwnWords) {
  const Words command = {"ls", "--leaks", "--", "--help", "[a,b]", "", "++"};
  Words words = {"--fault=a=b", "--fault", "[c,d]", "--fault=--e"};
  words.insert(words.end(), command.begin(), command.end());
  EXPECT_EQ(OperandsOf(Operands::kCommand, words), command);
  EXPECT_EQ(faults_, (Words{"a=b", "[c,d]", "--e"}));
  EXPECT_FALSE(leaks_);
  EXPECT_EQ(OperandsOf(Operands::kCommand, {"--leaks", "--", "-x", "--"}),
            (Words{"-x", "--"}));
  EXPECT_TRUE(leaks_);
}

TEST_F(CommandLineTest, FlagsMayFollowAFileAndADashIsAFile) {
  EXPECT_EQ(OperandsOf(Operands::kOneOrMore,
                       {"-", "--seed", "7", "a", "--", "--seed"}),
            (Words{"-", "a", "--seed"}));
  EXPECT_EQ(seed_, 7);
}

TEST_F(CommandLineTest, TheLastFlagWinsOnlyWhereTheUsageSaysSo) {
  const Words words = {"--seed=1", "--seed=2", "a"};
  EXPECT_EQ(ErrorOf(words), "--seed is given twice");
  usage_.last_flag_wins = true;
  EXPECT_EQ(ErrorOf(words), "");
  EXPECT_EQ(seed_, 2);
}

TEST_F(CommandLineTest, EachMistakeIsNamed) {
  EXPECT_EQ(ErrorOf({}), "FILE is missing");
  EXPECT_EQ(ErrorOf({"a", "b"}), "unexpected argument 'b'");
  EXPECT_EQ(ErrorOf({"--sede=1"}),
            "unknown flag '--sede'; did you mean '--seed'?");
  EXPECT_EQ(ErrorOf({"--leaks=no"}), "--leaks takes no value");
  EXPECT_EQ(ErrorOf({"--seed=10"}),
            "--seed takes a whole number from 1 to 9, not '10'");
  EXPECT_EQ(ErrorOf({"--timeout=0"}),
            "--timeout takes a duration such as 500ms or 30s, not '0'");
}

TEST_F(CommandLineTest, AFlagWithNoValueDoesNotTakeTheNextWord) {
  for (const Words& words : std::vector<Words>{{"--fault"},
                                               {"--fault="},
                                               {"--fault", ""},
                                               {"--fault=", "a", "b"},
                                               {"--fault", "--leaks", "a"},
                                               {"--fault", "--", "a"}}) {
    EXPECT_EQ(ErrorOf(words), "--fault needs a value: --fault=RULE");
  }
}

TEST_F(CommandLineTest, HelpComesBeforeAnyMistakeAndLeavesOutHiddenFlags) {
  const std::string help =
      ParseCommandLine(usage_, {"--seed=x", "-h", "--sede"}).value().help;
  EXPECT_NE(help.find("Usage: tool [FLAG]... FILE\n"), std::string::npos);
  EXPECT_NE(help.find("--seed=N "), std::string::npos) << help;
  EXPECT_EQ(help.find("--timeout"), std::string::npos);
}

}  // namespace
}  // namespace faultline::faults
