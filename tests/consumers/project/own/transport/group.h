// The project's own header, at the path of one of Faultline's.
#ifndef OWN_TRANSPORT_GROUP_H_
#define OWN_TRANSPORT_GROUP_H_

inline constexpr bool kOwnGroupHeader = true;

#endif  // OWN_TRANSPORT_GROUP_H_
