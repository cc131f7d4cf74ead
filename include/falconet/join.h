/* Joins two models into one, which is planned as a whole. join.hpp describes the result. */

#ifndef FALCONET_JOIN_H
#define FALCONET_JOIN_H

#include "falconet/falconet.h"

#ifdef __cplusplus
extern "C" {
#endif

/* An input of the second model, and the output of the first that feeds it. */
typedef struct falconet_link {
  const char* input;
  const char* output;
} falconet_link;

/* Without links, the outputs of `first` feed the inputs of `second` in order. Either model may be
 * freed before the result. */
FALCONET_API falconet_status falconet_model_join(const falconet_model* first,
                                                 const falconet_model* second,
                                                 const falconet_link* links, size_t link_count,
                                                 falconet_model** joined);

#ifdef __cplusplus
}
#endif

#endif
