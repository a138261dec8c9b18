// The numbers of an ibv_qp_attr that a trace keeps, for the recorder to write
// and a replay to read back.
#ifndef FAULTLINE_TRANSPORT_VERBS_RECORDER_QP_ATTRIBUTE_FIELDS_H_
#define FAULTLINE_TRANSPORT_VERBS_RECORDER_QP_ATTRIBUTE_FIELDS_H_

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace faultline::internal {

struct QpAttributeField {
  // Copying bytes reads even an enum that holds none of its values.
  int64_t Get(const ibv_qp_attr& attr) const {
    const char* at = reinterpret_cast<const char*>(&attr) + offset;
    if (size == 1) return Load<uint8_t>(at);
    return size == 2 ? Load<uint16_t>(at) : Load<uint32_t>(at);
  }

  void Set(ibv_qp_attr& attr, int64_t value) const {
    char* at = reinterpret_cast<char*>(&attr) + offset;
    if (size == 1) Store(at, static_cast<uint8_t>(value));
    if (size == 2) Store(at, static_cast<uint16_t>(value));
    if (size == 4) Store(at, static_cast<uint32_t>(value));
  }

  template <typename Word>
  static Word Load(const void* at) {
    Word word;
    std::memcpy(&word, at, sizeof(word));
    return word;
  }

  template <typename Word>
  static void Store(void* at, Word word) {
    std::memcpy(at, &word, sizeof(word));
  }

  const char* key;
  int mask;
  size_t offset;
  size_t size;
};

#define FAULTLINE_FIELD(key, mask, member)   \
  {key, mask, offsetof(ibv_qp_attr, member), \
   sizeof(static_cast<ibv_qp_attr*>(nullptr)->member)}
inline constexpr QpAttributeField kQpAttributeFields[] = {
    FAULTLINE_FIELD("cur_state", IBV_QP_CUR_STATE, cur_qp_state),
    FAULTLINE_FIELD("access", IBV_QP_ACCESS_FLAGS, qp_access_flags),
    FAULTLINE_FIELD("pkey_index", IBV_QP_PKEY_INDEX, pkey_index),
    FAULTLINE_FIELD("port", IBV_QP_PORT, port_num),
    FAULTLINE_FIELD("path_mtu", IBV_QP_PATH_MTU, path_mtu),
    FAULTLINE_FIELD("timeout", IBV_QP_TIMEOUT, timeout),
    FAULTLINE_FIELD("retry_cnt", IBV_QP_RETRY_CNT, retry_cnt),
    FAULTLINE_FIELD("rnr_retry", IBV_QP_RNR_RETRY, rnr_retry),
    FAULTLINE_FIELD("rq_psn", IBV_QP_RQ_PSN, rq_psn),
    FAULTLINE_FIELD("sq_psn", IBV_QP_SQ_PSN, sq_psn),
    FAULTLINE_FIELD("max_rd_atomic", IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic),
    FAULTLINE_FIELD("max_dest_rd_atomic", IBV_QP_MAX_DEST_RD_ATOMIC,
                    max_dest_rd_atomic),
    FAULTLINE_FIELD("min_rnr_timer", IBV_QP_MIN_RNR_TIMER, min_rnr_timer),
    FAULTLINE_FIELD("dest_qpn", IBV_QP_DEST_QPN, dest_qp_num),
    FAULTLINE_FIELD("ah_port", IBV_QP_AV, ah_attr.port_num),
    FAULTLINE_FIELD("dlid", IBV_QP_AV, ah_attr.dlid),
    FAULTLINE_FIELD("sl", IBV_QP_AV, ah_attr.sl),
    FAULTLINE_FIELD("is_global", IBV_QP_AV, ah_attr.is_global),
    FAULTLINE_FIELD("sgid_index", IBV_QP_AV, ah_attr.grh.sgid_index),
    FAULTLINE_FIELD("hop_limit", IBV_QP_AV, ah_attr.grh.hop_limit),
    FAULTLINE_FIELD("traffic_class", IBV_QP_AV, ah_attr.grh.traffic_class),
};
#undef FAULTLINE_FIELD

}  // namespace faultline::internal

#endif  // FAULTLINE_TRANSPORT_VERBS_RECORDER_QP_ATTRIBUTE_FIELDS_H_
