#include "faults/inject/site_counter.h"

#include <algorithm>
#include <cstddef>

#include "absl/strings/str_cat.h"
#include "faults/plan/selectors.h"

namespace faultline::faults {
namespace {

// Without what no site selects on.
Occurrence AsSelected(Occurrence occurrence) {
  Where& where = occurrence.where;
  if (where.noun == Noun::kVerb) where.verb = InfoOf(where.verb).family;
  if (where.noun == Noun::kPacket) occurrence.opcode = kAny;
  if (where.is_call()) occurrence.type = kAny;
  return occurrence;
}

// `selected` comes from AsSelected, here and in IsSiteOf.
Site SiteOf(const PartyName& party, const Occurrence& selected) {
  Site site;
  site.stage = selected.stage;
  site.chain_length = selected.chain_length;
  site.peer = std::string(selected.peer);
  site.failed = selected.failed;
  site.rule.where = selected.where;
  Selectors& select = site.rule.select;
  select.host = party.host;
  if (party.process != 0) select.process = absl::StrCat(party.process);
  select.to = selected.to;
  select.queue = selected.queue;
  select.opcode = selected.opcode;
  select.kind = std::string(selected.kind);
  select.type = selected.type;
  select.name = std::string(selected.name);
  return site;
}

bool IsSiteOf(const Site& site, const Occurrence& selected) {
  const Selectors& select = site.rule.select;
  return site.stage == selected.stage && site.rule.where == selected.where &&
         select.to == selected.to && select.queue == selected.queue &&
         select.opcode == selected.opcode && select.type == selected.type &&
         select.kind == selected.kind && select.name == selected.name;
}

}  // namespace

void SiteTotals::Add(const PartyName& party, const Occurrence& occurrence) {
  const Occurrence selected = AsSelected(occurrence);
  // From the end, since the set-up comes first and the traffic is most of it.
  size_t index = totals_.size();
  while (index > 0 && !IsSiteOf(totals_[index - 1].site, selected)) --index;
  auto& [site, occurrences] =
      index > 0 ? totals_[index - 1]
                : totals_.emplace_back(SiteTotal{SiteOf(party, selected)});
  ++occurrences;
  site.chain_length = std::max(site.chain_length, selected.chain_length);
  if (site.peer.empty())
    site.peer.assign(selected.peer.begin(), selected.peer.end());
}

Site SiteCounter::Count(const PartyName& party, const Occurrence& occurrence) {
  Site site = SiteOf(party, AsSelected(occurrence));
  const Where where = site.rule.where;
  const Selectors& select = site.rule.select;
  uint64_t ordinal = 1;
  Group* own = nullptr;
  for (Group& group : groups_) {
    if (group.sample.stage != site.stage ||
        !Covers(where, group.sample.where)) {
      continue;
    }
    Occurrence sample = group.sample;
    sample.kind = group.kind;
    sample.name = group.name;
    if (!Selects(select, sample)) continue;
    ordinal += group.count;
    if (sample.to == select.to && sample.queue == select.queue &&
        sample.opcode == select.opcode && sample.type == select.type &&
        sample.chain_opcodes == occurrence.chain_opcodes &&
        group.kind == select.kind && group.name == select.name) {
      own = &group;
    }
  }
  if (own == nullptr) {
    own = &groups_.emplace_back();
    own->sample = {.stage = site.stage,
                   .where = where,
                   .to = select.to,
                   .queue = select.queue,
                   .opcode = select.opcode,
                   .type = select.type,
                   .chain_opcodes = occurrence.chain_opcodes};
    own->kind = select.kind;
    own->name = select.name;
  }
  ++own->count;
  site.rule.schedule = Schedule::Nth(ordinal);
  return site;
}

}  // namespace faultline::faults
