/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Where an engine is observed. The probes, their programs and the hook are all made from these two
 * tables, and account.h says what each kind of site means. */
#pragma once

/* Probes that go in and out together. The costliest come first, since that is the order of removal.
 */
enum site_group { GROUP_OPS, GROUP_GRAPHS, GROUP_SCHEDULER, GROUP_STEPS, GROUPS };

/* clang-format off */
#define SITES(X)                                                                                   \
    X(CALL,      GROUP_STEPS)     /* a call of llama begins */                                     \
    X(CALL_END,  GROUP_STEPS)                                                                      \
    X(UBATCH,    GROUP_STEPS)     /* it takes the tokens for one graph */                          \
    X(TRIM,      GROUP_STEPS)     /* it drops some of a sequence's positions */                    \
    X(CLEAR,     GROUP_STEPS)     /* or all of all */                                              \
    X(RELEASE,   GROUP_STEPS)     /* a sequence is between two requests */                         \
    X(FREE,      GROUP_STEPS)     /* a context ends */                                             \
    X(LOAD,      GROUP_STEPS)     /* a model's file is opened */                                   \
    X(COPY,      GROUP_STEPS)     /* a sequence's cache is about to be saved or restored */        \
    X(COPIED,    GROUP_STEPS)                                                                      \
    X(TEXT,      GROUP_STEPS)     /* a text has been tokenized: the result is its length */        \
    X(WHOLE,     GROUP_STEPS)     /* a graph is computed and waited for, as an image encoder's */  \
    X(WHOLE_END, GROUP_STEPS)                                                                      \
    X(SCHED,     GROUP_SCHEDULER) /* a whole graph is handed to the back ends */                   \
    X(SCHED_END, GROUP_GRAPHS)                                                                     \
    X(SYNC_END,  GROUP_GRAPHS)    /* the back ends have finished */                                \
    X(SPLIT,     GROUP_GRAPHS)    /* a back end gets its part of a graph, or all of one */         \
    X(DIRECT,    GROUP_GRAPHS)    /* the same, from a function that also waits for it */           \
    X(WAITED,    GROUP_GRAPHS)    /* one back end has finished */                                  \
    X(GRAPH,     GROUP_GRAPHS)    /* the CPU's part */                                             \
    X(GRAPH_END, GROUP_GRAPHS)                                                                     \
    X(OP,        GROUP_OPS)                                                                        \
    X(FUSED,     GROUP_OPS)

/* Each function with its sites at entry and at exit. The first word says who observes it: the
 * probes, the hook, or both. llama_process, llama_tokenize and the functions that copy a
 * sequence's state end in a jump, so the probes take their callees. The size of a state is asked
 * first, and making room for it may take as long as the copy.
 * process_ubatch's third parameter was renamed in June 2025. llama-server resets a slot's sampler
 * as each request starts and ends.
 * ggml_compute_forward is inlined, but starts with a call to ggml_cpu_extra_compute_forward. The
 * probes also take every function whose name says that it is a fused op. ggml_backend_synchronize
 * ends in a jump too, so the probes take the reading of a result for its end. clang inlines the
 * wait into the functions that compute and wait, so their own ends are observed. */
#define OBSERVED_FUNCTIONS(BOTH, PROBES, HOOK)                                                     \
    BOTH(llama_decode, SITE_CALL, SITE_CALL_END)                                                   \
    BOTH(llama_encode, SITE_CALL, SITE_CALL_END)                                                   \
    HOOK(llama_process, SITE_CALL, SITE_CALL_END)                                                  \
    PROBES(_ZN13llama_context6decodeERK15llama_batch_ext, SITE_CALL, SITE_CALL_END)                \
    PROBES(_ZN13llama_context6encodeERK15llama_batch_ext, SITE_CALL, SITE_CALL_END)                \
    BOTH(_ZN13llama_context14process_ubatchERK12llama_ubatch14llm_graph_typeP22llama_memory_context_iR11ggml_status, \
         SITE_UBATCH, NO_SITE)                                                                     \
    BOTH(_ZN13llama_context14process_ubatchERK12llama_ubatch14llm_graph_typeP20llama_memory_state_iR11ggml_status, \
         SITE_UBATCH, NO_SITE)                                                                     \
    BOTH(llama_memory_seq_rm, SITE_TRIM, NO_SITE)                                                  \
    BOTH(llama_memory_clear, SITE_CLEAR, NO_SITE)                                                  \
    BOTH(llama_set_sampler, SITE_RELEASE, NO_SITE)                                                 \
    BOTH(llama_free, SITE_FREE, NO_SITE)                                                           \
    BOTH(gguf_init_from_file, SITE_LOAD, NO_SITE)                                                  \
    BOTH(llama_state_seq_get_size_ext, SITE_COPY, NO_SITE)                                         \
    HOOK(llama_state_seq_get_data_ext, NO_SITE, SITE_COPIED)                                       \
    HOOK(llama_state_seq_set_data_ext, SITE_COPY, SITE_COPIED)                                     \
    PROBES(_ZN13llama_context18state_seq_get_dataEiPhmj, NO_SITE, SITE_COPIED)                     \
    PROBES(_ZN13llama_context18state_seq_set_dataEiPKhmj, SITE_COPY, SITE_COPIED)                  \
    PROBES(_ZNK11llama_vocab8tokenizeEPKciPiibb, NO_SITE, SITE_TEXT)                               \
    BOTH(ggml_backend_sched_graph_compute, SITE_WHOLE, SITE_WHOLE_END)                             \
    BOTH(ggml_backend_sched_graph_compute_async, SITE_SCHED, SITE_SCHED_END)                       \
    BOTH(ggml_backend_sched_synchronize, NO_SITE, SITE_SYNC_END)                                   \
    BOTH(ggml_backend_graph_compute_async, SITE_SPLIT, NO_SITE)                                    \
    BOTH(ggml_backend_graph_compute, SITE_DIRECT, SITE_SYNC_END)                                   \
    HOOK(ggml_backend_synchronize, NO_SITE, SITE_WAITED)                                           \
    PROBES(ggml_backend_tensor_get, SITE_WAITED, NO_SITE)                                          \
    BOTH(ggml_graph_compute, SITE_GRAPH, SITE_GRAPH_END)                                           \
    BOTH(ggml_cpu_extra_compute_forward, SITE_OP, NO_SITE)                                         \
    HOOK(ggml_compute_forward_rms_norm_mul_fused, SITE_FUSED, NO_SITE)
/* clang-format on */

#define SITE_ENUMERATOR(name, group) SITE_##name,
enum site_kind { SITES(SITE_ENUMERATOR) SITE_KINDS, NO_SITE = SITE_KINDS };

#define IS_OUTSIDE_STEPS(site) ((site) >= SITE_LOAD && (site) <= SITE_TEXT)
