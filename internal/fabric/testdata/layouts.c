// Compiles only if newer.h agrees with the headers of libfabric 1.22.
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_ext.h>

#include "../newer.h"

#define HOLDS(claim) _Static_assert(claim, #claim)
#define CONSTANT(name) HOLDS((long long)WEFT_##name == (long long)FI_##name)
#define SAME(ours, theirs, field) \
	HOLDS(offsetof(struct ours, field) == offsetof(struct theirs, field) && \
	      sizeof(((struct ours *)0)->field) == sizeof(((struct theirs *)0)->field))
#define FIELD(type, field) SAME(weft_##type, fi_##type, field)

HOLDS(FI_MAJOR_VERSION == 1 && FI_MINOR_VERSION == 22);

CONSTANT(MR_DMABUF);
CONSTANT(OPT_CUDA_API_PERMITTED);
CONSTANT(OPT_SHARED_MEMORY_PERMITTED);
CONSTANT(OPT_MAX_MSG_SIZE);
CONSTANT(OPT_MAX_RMA_SIZE);
CONSTANT(OPT_INJECT_MSG_SIZE);
CONSTANT(OPT_EFA_EMULATED_READ);
CONSTANT(OPT_EFA_EMULATED_WRITE);
CONSTANT(OPT_EFA_SENDRECV_IN_ORDER_ALIGNED_128_BYTES);
CONSTANT(OPT_EFA_WRITE_IN_ORDER_ALIGNED_128_BYTES);

HOLDS(sizeof(struct weft_mr_dmabuf) == sizeof(struct fi_mr_dmabuf));
FIELD(mr_dmabuf, fd);
FIELD(mr_dmabuf, offset);
FIELD(mr_dmabuf, len);
FIELD(mr_dmabuf, base_addr);

HOLDS(offsetof(struct weft_mr_attr, base_mr) == sizeof(struct fi_mr_attr));
HOLDS(offsetof(struct weft_mr_attr, mr_iov) == offsetof(struct fi_mr_attr, dmabuf));
FIELD(mr_attr, mr_iov);
FIELD(mr_attr, iov_count);
FIELD(mr_attr, access);
FIELD(mr_attr, offset);
FIELD(mr_attr, requested_key);
FIELD(mr_attr, context);
FIELD(mr_attr, auth_key_size);
FIELD(mr_attr, auth_key);
FIELD(mr_attr, iface);
FIELD(mr_attr, device);
FIELD(mr_attr, hmem_data);
FIELD(mr_attr, page_size);

HOLDS(sizeof(struct weft_cq_entry) == sizeof(struct fi_cq_data_entry));
SAME(weft_cq_entry, fi_cq_data_entry, op_context);
SAME(weft_cq_entry, fi_cq_data_entry, flags);
SAME(weft_cq_entry, fi_cq_data_entry, len);
SAME(weft_cq_entry, fi_cq_data_entry, buf);
SAME(weft_cq_entry, fi_cq_data_entry, data);

HOLDS(sizeof(struct weft_cq_err_entry) == sizeof(struct fi_cq_err_entry));
FIELD(cq_err_entry, op_context);
FIELD(cq_err_entry, flags);
FIELD(cq_err_entry, len);
FIELD(cq_err_entry, buf);
FIELD(cq_err_entry, data);
FIELD(cq_err_entry, tag);
FIELD(cq_err_entry, olen);
FIELD(cq_err_entry, err);
FIELD(cq_err_entry, prov_errno);
FIELD(cq_err_entry, err_data);
FIELD(cq_err_entry, err_data_size);
FIELD(cq_err_entry, src_addr);
