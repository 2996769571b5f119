"""What a served model's settings and steps are, by its file and the server's log alone."""

import collections
import math
import re

from zoo import gguf

MIB = 1 << 20

NOT_MULTIPLIED = re.compile(
    r"norm|conv1d|conv\.conv|position_embd|token_types|per_layer_token_embd|ssm_[ad]$"
    r"|\.bias$|scale$|tid2eid|lerp"
)
# test-llama-archs saves optional tensors that these architectures' graphs then leave unused.
SPARE = {
    "cogvlm": "vis_",
    "hy_v3": r"ffn_(gate|up|down)\.",
    "minimax-m3": "indexer",  # while the slots share one cache
    "mimo2": r"ffn_(gate|up|down)\.",
    "rwkv7": r"blk\.0\.time_mix_v[12]",
    "qwen3next": "ssm_in",
    "refact": "exps|gate_inp",
}
# How often a step goes through the layers.
PASSES = {"hrm_text": 3}

Cache = collections.namedtuple("Cache", "token_bytes window key_type layers")


def matrices(model):
    """The tensors that a decode step multiplies by."""
    is_tied = "output.weight" not in model.tensors
    layers = model.get("block_count") - model.get("nextn_predict_layers", 0)
    for name, tensor in model.tensors.items():
        if len(tensor.shape) < 2 or NOT_MULTIPLIED.search(name):
            continue
        if name == "token_embd.weight" and not is_tied:
            continue
        if model.arch in SPARE and re.search(SPARE[model.arch], name):
            continue
        if name.startswith("cls") and model.arch != "qwen35":  # only its graph has a classifier
            continue
        if not name.startswith("blk.") or int(name.split(".")[1]) < layers:
            yield name, tensor


class Truth:
    def __init__(self, path, log, props):
        self.model = gguf.read(path)
        self.log, self.props = log, props
        # A drafting head has a context of its own, after the model's.
        context = log.split("constructing llama_context")[1]
        self.caches, self.state_bytes = [], 0
        window, share, attends = None, 1, True
        for line in context.splitlines():
            if "creating" in line and "KV cache" in line:
                window = int(self.logged("n_swa")) if re.search(r"\sSWA", line) else None
                share = self.cells_per_token(line)
                attends = "indexer" not in line  # whose scores are not counted
            if found := re.search(
                r"llama_kv_cache: size = +([\d.]+) MiB \( *(\d+) cells, +([1-9]\d*) layers, "
                r"+\d+/(\d+) seqs\), K \((\w+)\)",
                line,
            ):
                size, cells, layers, streams, key_type = found.groups()
                token_bytes = share * float(size) * MIB / int(cells) / int(streams)
                self.caches.append(Cache(token_bytes, window, key_type, int(layers) * attends))
            if found := re.search(r"memory_recurrent: size = +([\d.]+) MiB \( *(\d+) cells", line):
                self.state_bytes += float(found[1]) * MIB / int(found[2])

    def logged(self, key):
        return re.search(rf": {key} += (\S+)", self.log)[1]

    def cells_per_token(self, announcement):
        if "indexer" in announcement and "indexer" in SPARE.get(self.model.arch, ""):
            return 0
        if found := re.search(r"DSV4 .* size = (\d+) cells", announcement):  # compressed
            return int(found[1]) / int(self.logged("n_ctx_seq"))
        return 1

    def settings(self):
        """For each key of `target`, the values that are right."""
        by_type = collections.Counter()
        for _, tensor in matrices(self.model):
            by_type[gguf.TYPE_NAMES[tensor.type]] += len(tensor.data)
        flashes = self.logged("flash_attn") == "enabled" or "Flash Attention enabled" in self.log
        # Without a cache, these two have no effect that could be seen.
        unknown = [] if self.caches else [None]
        return {
            "context_size": [int(self.logged("n_ctx")), *unknown],
            "flash_attention": ["on" if flashes else "off", *unknown],
            "slots": [self.props["total_slots"]],
            "kv_type": [self.caches[0].key_type if self.caches else None],
            "weight_type": [by_type.most_common(1)[0][0]],
        }

    def weight_bytes(self, tokens=1):
        """Of experts, those that so many tokens use if no two use the same."""
        total = 0
        for name, tensor in matrices(self.model):
            share = 1
            if "exps" in name:
                share = min(1, tokens * self.model.most("expert_used_count") / tensor.shape[-1])
            passes = PASSES.get(self.model.arch, 1) if name.startswith("blk.") else 1
            total += len(tensor.data) * share * passes
        return total

    def weight_operations(self, chosen=lambda name: True):
        """For one token, in the matrices whose names are chosen."""
        total = 0
        for name, tensor in matrices(self.model):
            share = self.model.most("expert_used_count") / tensor.shape[-1] if "exps" in name else 1
            passes = PASSES.get(self.model.arch, 1) if name.startswith("blk.") else 1
            total += 2 * math.prod(tensor.shape) * share * passes * chosen(name)
        return total

    def attention_operations(self, depths):
        """Of tokens at these depths together. Each head multiplies by a key and a value of each."""
        total = 0
        # The last layers may read an earlier one's keys and values.
        shared = self.model.get("attention.shared_kv_layers", 0)
        slides = self.model.get("attention.sliding_window_pattern")[-shared:] if shared else []
        for cache in self.caches:
            layers = cache.layers + slides.count(bool(cache.window))
            heads = self.model.most("attention.head_count")
            kind = "_swa" if cache.window and "n_embd_head_k_swa" in self.log else ""
            width = sum(int(self.logged(f"n_embd_head_{part}{kind}")) for part in "kv")
            cells = sum(min(depth, cache.window or depth) for depth in depths)
            total += 2 * layers * heads * width * cells
        return total

    def cache_bytes(self, depths):
        """For one sequence, in the mean of steps that leave it with so many tokens."""
        return sum(
            cache.token_bytes * min(depth, cache.window or depth)
            for cache in self.caches
            for depth in depths
        ) / len(depths)
