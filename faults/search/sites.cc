#include "faults/search/sites.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "faults/plan/format.h"
#include "stacks/stack_table.h"
#include "verbs_sim/world/choices.h"

namespace faultline::faults {
namespace {

bool Alike(const Site& a, const Site& b) {
  return a.stage == b.stage && a.rule.where == b.rule.where &&
         a.rule.select == b.rule.select && a.circumstances == b.circumstances &&
         a.dev == b.dev && a.port == b.port;
}

// Equal for like sites, and cheap.
uint32_t BucketOf(const Site& site) {
  return static_cast<uint32_t>(site.stage) << 16 |
         static_cast<uint32_t>(site.rule.where.verb) << 8 |
         static_cast<uint32_t>(site.rule.where.cm_call);
}

// The ends of a loop are where its bugs are, so they come first.
std::vector<SiteSample> Sample(const std::vector<SiteSample>& all,
                               size_t most) {
  const size_t count = std::min(all.size(), most);
  std::vector<SiteSample> samples;
  std::vector<bool> taken(all.size());
  const auto take = [&](size_t index) {
    if (samples.size() == count || taken[index]) return;
    taken[index] = true;
    samples.push_back(all[index]);
  };
  take(0);
  take(all.size() - 1);
  take(1);
  for (size_t parts = 2; samples.size() < count; parts *= 2) {
    for (size_t i = 1; i < parts; i += 2) take(i * all.size() / parts);
  }
  return samples;
}

bool IsInScope(const Site& site, const SearchOptions& options) {
  const FaultScope& scope = options.scope;
  return scope.hosts.Admits(site.rule.select.host) &&
         scope.programs.Admits(site.program) &&
         scope.verbs.Admits(FormatWhere(site.rule.where)) &&
         (!options.site_filter || options.site_filter(site.rule));
}

// Where each real thread is.
class LatestSteps {
 public:
  void Note(const Site& step, ListedSite listed) {
    const Selectors& select = step.rule.select;
    Process& process = processes_[{select.host, select.process}];
    process.caller = select.thread;
    if (select.call == "exit" || step.excluded) {
      process.steps.erase(select.thread);
    } else if (step.rule.where == Noun::kBefore) {
      process.steps[select.thread] = listed;
    }
  }

  std::vector<ListedSite> BystandersOf(const Site& site) {
    std::vector<ListedSite> others;
    if (site.stage != FaultStage::kCall || processes_.empty()) return others;
    const Process& process =
        processes_[{site.rule.select.host, site.rule.select.process}];
    for (const auto& [thread, step] : process.steps) {
      if (thread != process.caller) others.push_back(step);
    }
    return others;
  }

 private:
  struct Process {
    int caller = 0;
    std::map<int, ListedSite> steps;  // By thread.
  };

  std::map<std::pair<std::string, std::string>, Process> processes_;
};

}  // namespace

SiteListing ListSites(const FaultLog& log, size_t first_fault,
                      size_t samples_per_site) {
  size_t start = 0;
  bool started = false;
  std::vector<bool> hit(log.sites.size() + 1);
  for (const Firing& firing : log.firings) {
    const size_t end = std::min(firing.sites_before, log.sites.size());
    // A timed rule has no match, and hits no site.
    if (firing.match != 0) hit[end] = true;
    if (!started && firing.rule >= first_fault) {
      started = true;
      start = end;
    }
  }

  LatestSteps steps;
  SiteListing listing;
  listing.too_many = log.too_many_sites;
  std::map<std::pair<uint32_t, uint32_t>, std::vector<size_t>> buckets;
  for (size_t i = 0; i < log.sites.size(); ++i) {
    const Site& site = log.sites[i];
    std::vector<size_t>& bucket = buckets[{BucketOf(site), site.stack}];
    auto found = std::find_if(bucket.begin(), bucket.end(), [&](size_t index) {
      return Alike(listing.groups[index].site, site);
    });
    if (found == bucket.end()) {
      found = bucket.insert(found, listing.groups.size());
      listing.groups.push_back(
          {.site = site,
           .addresses = site.stack == 0 ? "" : log.stacks.at(site.stack)});
    }
    LikeSites& like = listing.groups[*found];
    ++like.occurrences;
    like.last_nth = site.rule.schedule.first;
    like.site.chain_length =
        std::max(like.site.chain_length, site.chain_length);
    if (like.site.peer.empty()) like.site.peer = site.peer;
    listing.path =
        sim::Generator(listing.path ^ (uint64_t{BucketOf(site)} << 32 | *found))
            .Next();
    const ListedSite listed = {*found, site.rule.schedule.first};
    if (site.stage == FaultStage::kStep) steps.Note(site, listed);
    if (i >= start && !hit[i + 1] && !site.excluded) {
      like.samples.push_back({listed.nth, i - start, site.chain_length,
                              site.failed, steps.BystandersOf(site)});
    }
  }
  for (LikeSites& like : listing.groups) {
    like.listed = like.samples.size();
    like.samples = Sample(like.samples, samples_per_site);
  }
  return listing;
}

SiteGroup& SiteIndex::Add(const LikeSites& like) {
  const Rule& rule = like.site.rule;
  std::string text = absl::StrCat(FormatWhere(rule.where), " ",
                                  FormatSelectors(rule.where, rule.select));
  const Site& site = like.site;
  const uint64_t stack = stacks::HashOfStack(like.addresses);
  SiteGroup*& group = by_key_[absl::StrCat(
      text, " ", static_cast<int>(site.stage), " ", stack, " ",
      site.circumstances, " ", site.dev, " ", site.port)];
  if (group == nullptr) {
    group = &groups_.emplace_back();
    group->site = site;
    group->addresses = like.addresses;
    group->call_site =
        stack == 0 ? absl::StrCat(text, " ", static_cast<int>(site.stage))
                   : absl::StrCat(FormatWhere(rule.where), " ", stack);
    group->text = std::move(text);
    if (IsInScope(site, options_)) group->faults = FaultsAt(site, options_);
  }
  group->occurrences = std::max(group->occurrences, like.occurrences);
  group->last_nth =
      std::max({group->last_nth, like.last_nth, like.occurrences});
  return *group;
}

}  // namespace faultline::faults
