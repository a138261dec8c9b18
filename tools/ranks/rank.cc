#include "tools/ranks/rank.h"

#include <memory>

namespace faultline::multinode {
namespace {

absl::Status RunPatterns(Context& context, const RankOptions& job) {
  absl::StatusOr<Group> group = Group::Join(context, job.group);
  if (!group.ok()) return group.status();
  for (const Pattern& pattern : job.patterns) {
    for (const Method& method : job.methods) {
      const absl::StatusOr<Measurement> measured =
          RunPattern(context, *group, pattern, method, job.load);
      if (!measured.ok()) return measured.status();
      if (group->rank() == 0 && job.report)
        job.report(pattern, method, *measured);
    }
  }
  return absl::OkStatus();
}

}  // namespace

RankResult RunRank(const Backend& backend, const RankOptions& job) {
  const absl::StatusOr<std::unique_ptr<Context>> context =
      Context::Open(backend, job.context);
  if (!context.ok()) return {.status = context.status()};
  RankResult result;
  result.status = RunPatterns(**context, job);
  result.closed = (*context)->Close();
  result.objects_left = (*context)->counters()->live_objects.value();
  return result;
}

}  // namespace faultline::multinode
