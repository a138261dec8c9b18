// The function pointers inside libibverbs' objects, aimed at TableFor.
#ifndef FAULTLINE_VERBS_SIM_ABI_OPERATIONS_H_
#define FAULTLINE_VERBS_SIM_ABI_OPERATIONS_H_

#include <infiniband/verbs.h>

#include <cstdint>

namespace faultline::abi {

// Fills context.ops. If abi_compat says that a verbs_context surrounds it,
// fills those of its pointers that the table has verbs for, and leaves the
// rest. What is then made through them is adopted in turn.
void AdoptContext(ibv_context& context);

// Set while this thread is inside a real provider, whose contexts have been
// adopted. It gives a copy of one from before that, and a call through any of
// the context's pointers then goes to the provider's own function.
inline thread_local const verbs_context& (*provider_context)(
    const ibv_context*) = nullptr;

// For a QP that was made with `send_ops_flags`, which the table must have
// placed in an ibv_qp_ex. A batch holds qp_base.mutex, and keeps its state in
// comp_mask, from ibv_wr_start until it becomes one WrComplete.
void AdoptQp(ibv_qp_ex& qp, uint64_t send_ops_flags);
// Null unless AdoptQp was called on it.
ibv_qp_ex* ExtendedQp(ibv_qp* qp);
// Call for every other new QP: it may lie where an extended one did.
void AdoptPlainQp(ibv_qp* qp);

// Each ibv_start_poll and ibv_next_poll is one StartPoll. A few words are kept
// for each address at which there has been an extended CQ.
void AdoptCq(ibv_cq_ex& cq);

}  // namespace faultline::abi

#endif  // FAULTLINE_VERBS_SIM_ABI_OPERATIONS_H_
