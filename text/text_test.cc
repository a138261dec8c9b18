#include <string>

#include "gtest/gtest.h"
#include "text/decoder.h"
#include "text/input_file.h"

namespace faultline {
namespace {

using std::string_literals::operator""s;

TEST(Text, EachByteOrderMarkGivesTheSameTextHoweverTheBytesArrive) {
  const std::string text = "a\u20ac\U0001f600";
  for (const std::string& bytes : {
           text,
           "\xef\xbb\xbf" + text,
           "\xff\xfe\x61\0\xac\x20\x3d\xd8\0\xde"s,
           "\xfe\xff\0\x61\x20\xac\xd8\x3d\xde\0"s,
           "\xff\xfe\0\0\x61\0\0\0\xac\x20\0\0\0\xf6\x01\0"s,
           "\0\0\xfe\xff\0\0\0\x61\0\0\x20\xac\0\x01\xf6\0"s,
       }) {
    EXPECT_EQ(DecodeText(bytes).value(), text);
    TextDecoder decoder;
    std::string streamed;
    for (const char byte : bytes) streamed += decoder.Decode({byte}, false);
    EXPECT_EQ(streamed + decoder.Decode("", true), text);
    EXPECT_TRUE(decoder.status().ok());
  }
}

TEST(Text, BytesWithNoMarkStayAsTheyAre) {
  EXPECT_EQ(DecodeText("# caf\xe9").value(), "# caf\xe9");
  EXPECT_EQ(DecodeText("").value(), "");
}

TEST(Text, AWholeFileIsRefusedWithTheCause) {
  const auto cause = [](const std::string& bytes) {
    return std::string(DecodeText(bytes).status().message());
  };
  EXPECT_EQ(cause("\xff\xfex\0\0\xdcy\0"s),
            "its byte-order mark says UTF-16LE, which byte 5 is not");
  EXPECT_EQ(cause("\xfe\xff\0x\0"s),
            "its byte-order mark says UTF-16BE, which byte 5 is not");
  EXPECT_NE(cause("x\0y\0"s).find("without a byte-order"), std::string::npos);
  EXPECT_NE(cause("\0x\0y"s).find("without a byte-order"), std::string::npos);
}

TEST(Text, AStreamGoesOnPastWhatIsNotValid) {
  TextDecoder decoder;
  EXPECT_EQ(decoder.Decode("\xff\xfex\0\0\xdcy\0z"s, true), "xy");
  EXPECT_FALSE(decoder.status().ok());
}

TEST(InputFile, AnEndlessOneStopsAndAnUnreadableOneSaysWhy) {
  EXPECT_GT(ReadInput("/dev/zero", 100'000).value().size(), 100'000);
  EXPECT_EQ(ReadInput("/", 1).status().message(), "Is a directory");
}

}  // namespace
}  // namespace faultline
