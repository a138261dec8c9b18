#include <cerrno>
#include <utility>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "transport/verbs/handle.h"
#include "transport/verbs/mock_verbs.h"
#include "transport/verbs/names.h"
#include "transport/verbs/object_table.h"

namespace faultline {
namespace {

using ::testing::HasSubstr;
using ::testing::Return;
using ::testing::SetErrnoAndReturn;

TEST(Handle, KeepsTheObjectUntilADestroySucceeds) {
  MockVerbs verbs;
  ibv_qp qp{};
  EXPECT_CALL(verbs, DestroyQp(&qp))
      .WillOnce(Return(EBUSY))
      .WillOnce(Return(0));
  QpHandle handle(verbs, &qp);

  const absl::Status refused = handle.Close();
  EXPECT_EQ(VerbErrno(refused), EBUSY);
  EXPECT_THAT(std::string(refused.message()),
              HasSubstr("ibv_destroy_qp failed with EBUSY"));
  EXPECT_EQ(handle.get(), &qp);

  EXPECT_TRUE(handle.Close().ok());
  EXPECT_FALSE(handle);
  EXPECT_TRUE(handle.Close().ok());
}

TEST(Handle, AssignmentDropsNeitherObject) {
  MockVerbs verbs;
  ibv_qp first{};
  ibv_qp second{};
  EXPECT_CALL(verbs, DestroyQp(&first)).WillOnce(Return(0));
  EXPECT_CALL(verbs, DestroyQp(&second)).WillOnce(Return(0));
  QpHandle handle(verbs, &first);
  handle = QpHandle(verbs, &second);
  EXPECT_EQ(handle.get(), &second);
}

TEST(Handle, AdoptReportsTheErrnoOfAFailedCreate) {
  MockVerbs verbs;
  EXPECT_CALL(verbs, AllocPd).WillOnce(SetErrnoAndReturn(ENOMEM, nullptr));
  const auto pd =
      PdHandle::Adopt(verbs, Verb::kAllocPd, verbs.AllocPd(nullptr));
  EXPECT_EQ(VerbErrno(Annotate(pd.status(), "sim0")), ENOMEM);
}

TEST(Verb, ErrnoOfReadsEveryConvention) {
  errno = EPERM;
  EXPECT_EQ(ErrnoOf(Verb::kPostSend, 0), 0);
  EXPECT_EQ(ErrnoOf(Verb::kPostSend, ENOMEM), ENOMEM);
  EXPECT_EQ(ErrnoOf(Verb::kPostSend, -ENOMEM), ENOMEM);
  EXPECT_EQ(ErrnoOf(Verb::kPostSend, -1), EPERM);
  EXPECT_EQ(ErrnoOf(Verb::kPollCq, 3), 0);
  EXPECT_EQ(ErrnoOf(Verb::kStartPoll, ENOENT), 0);
  errno = 0;
  EXPECT_EQ(ErrnoOf(Verb::kCloseDevice, -1), EIO);
}

TEST(Verb, AFailedResultReadsBackAsItsErrno) {
  for (const VerbInfo& info : kAllVerbs) {
    if (info.convention == FailureConvention::kNever) continue;
    const int error =
        info.convention == FailureConvention::kNull
            ? ErrnoOf(info.verb, FailedResult<void*>(info.verb, EBUSY))
            : ErrnoOf(info.verb, FailedResult<int>(info.verb, EBUSY));
    EXPECT_EQ(error, EBUSY) << info.name;
  }
}

struct NoNotes {};
using internal::HandleKind;

TEST(ObjectTable, NamesAHandleAfterWhatHadItsAddressThen) {
  internal::ObjectTable<NoNotes> table;
  ibv_pd pd{};
  table.Retire(table.Add(HandleKind::kPd, &pd, nullptr, /*now=*/1).id);
  table.Add(HandleKind::kPd, &pd, nullptr, /*now=*/5);
  EXPECT_EQ(table.IdOf(HandleKind::kPd, &pd, 4).number, 1);
  EXPECT_EQ(table.IdOf(HandleKind::kPd, &pd, 5).number, 2);
  EXPECT_EQ(table.IdOf(HandleKind::kCq, &pd, 5).number, 0);

  EXPECT_FALSE(table.EraseOldest(/*kept=*/1).has_value());
  EXPECT_EQ(table.EraseOldest(/*kept=*/0).value().number, 1);
  EXPECT_EQ(table.IdOf(HandleKind::kPd, &pd, 4).number, 0);
  EXPECT_EQ(table.IdOf(HandleKind::kPd, &pd, 5).number, 2);
}

TEST(ObjectTable, KeepsTheQpNumbersOfEachContextApart) {
  internal::ObjectTable<NoNotes> table;
  ibv_context contexts[2] = {};
  ibv_qp qps[] = {{.qp_num = 7}, {.qp_num = 9}, {.qp_num = 7}};
  const auto& first = table.Add(HandleKind::kContext, &contexts[0], nullptr);
  const auto& second = table.Add(HandleKind::kContext, &contexts[1], nullptr);
  table.Add(HandleKind::kQp, &qps[0], &first);
  const auto& other = table.Add(HandleKind::kQp, &qps[1], &first);
  table.Add(HandleKind::kQp, &qps[2], &second);
  EXPECT_EQ(table.FindQp(first.context, 7)->handle, &qps[0]);
  EXPECT_EQ(table.FindQp(second.context, 7)->handle, &qps[2]);
  EXPECT_EQ(table.OtherQpn(first.context, 7), 9);

  table.Erase(other);
  EXPECT_EQ(table.OtherQpn(first.context, 9), 7);
  EXPECT_EQ(table.OtherQpn(first.context, 7), 0);
  EXPECT_EQ(table.Find(&qps[1]), nullptr);
  EXPECT_EQ(table.NextNumber(HandleKind::kQp), 4);
}

TEST(Names, AreReadInAnyCaseWithOrWithoutThePrefix) {
  EXPECT_EQ(kWcStatusNames.Parse("ibv_wc_retry_exc_err"), IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(kQpStateNames.Parse("rtr"), IBV_QPS_RTR);
  EXPECT_EQ(kVerbNames.Parse("ibv_destroy_qp"),
            static_cast<int>(Verb::kDestroyQp));
  EXPECT_EQ(kErrnoNames.Parse("ENOPE"), std::nullopt);
  EXPECT_EQ(kErrnoNames.Name(EWOULDBLOCK), "EAGAIN");
  EXPECT_EQ(kEventNames.Name(999), "999");
}

}  // namespace
}  // namespace faultline
