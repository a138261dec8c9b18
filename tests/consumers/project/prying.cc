// Includes a header that is not public.
#include "faultline/verbs_sim/internals.h"
