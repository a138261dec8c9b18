#include "faults/inject/site_counter.h"

#include "absl/strings/str_cat.h"
#include "faults/inject/matching.h"

namespace faultline::faults {

Site SiteCounter::Count(const PartyName& party, const Occurrence& occurrence) {
  Site site;
  site.stage = occurrence.stage;
  site.chain_length = occurrence.chain_length;
  site.peer = std::string(occurrence.peer);
  site.failed = occurrence.failed;

  Where& where = site.rule.where = occurrence.where;
  if (where.noun == Noun::kVerb) where.verb = InfoOf(where.verb).family;
  Selectors& select = site.rule.select;
  select.host = party.host;
  if (party.process != 0) select.process = absl::StrCat(party.process);
  select.to = occurrence.to;
  select.queue = occurrence.queue;
  if (where.noun != Noun::kPacket) select.opcode = occurrence.opcode;
  select.kind = std::string(occurrence.kind);
  if (!where.is_call()) select.type = occurrence.type;
  select.name = std::string(occurrence.name);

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
