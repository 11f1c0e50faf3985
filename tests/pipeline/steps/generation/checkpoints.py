"""Small random decoders, and what transformers makes of them."""

import pytest
import tokenizers
from huggingface_hub import snapshot_download

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

TEMPLATE = (
    "{% for each in messages %}<|im_start|>{{ each.role }}\n{{ each.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TEXTS = [
    "The war was over, and the soldiers went home.",
    "a",
    "She loved him {not}, in São Paulo and 中文.",
    "Money, money, money. " * 12,
    "",
    "The war was over, and nobody went home.",
]


def checkpoint(folder, kind="llama", dtype=None, **keys):
    words = tokenizers.ByteLevelBPETokenizer()
    words.train_from_iterator([*TEXTS, "warm warm"] * 2, 300, special_tokens=["<|im_start|>", "<|im_end|>"])
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words._tokenizer, eos_token="<|im_end|>")
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(folder)
    torch.manual_seed(1)
    sizes = {"hidden_size": 96, "intermediate_size": 112, "num_hidden_layers": 2, "initializer_range": 0.2}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 400}
    sizes |= {"vocab_size": len(tokenizer) + 3, "eos_token_id": 1, "bos_token_id": 0}
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **sizes | keys))
    for name, weight in model.named_parameters():
        weight.data += 0.2 * torch.randn_like(weight) * ("bias" in name or "norm" in name)
    model.to(dtype).save_pretrained(folder)
    return folder


def downloaded(name):
    try:
        return snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    except OSError:
        pytest.skip("the hub cannot be reached")


class Oracle:
    def __init__(self, folder):
        self.tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
        self.model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)

    def prompt(self, text, system=None):
        chat = [{"role": "system", "content": system}] * bool(system) + [{"role": "user", "content": text}]
        return self.tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)

    def respond(self, prompt, most):
        """Its text, why it ended, and its number of tokens."""
        ids = torch.tensor([prompt])
        new = self.model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=most, do_sample=False)
        new = new[0, len(prompt) :].tolist()
        has_ended = new[-1] == self.tokenizer.eos_token_id
        text = self.tokenizer.decode(new, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        return {"response": text, "finish_reason": "stop" if has_ended else "length", "tokens": len(new) - has_ended}

    def logits(self, tokens):
        with torch.no_grad():
            return self.model(torch.tensor([tokens])).logits[0]

    def probabilities(self, prompt, choices):
        scores = []
        for choice in choices:
            own = self.tokenizer.encode(choice, add_special_tokens=False)
            own += [self.tokenizer.eos_token_id] * any(each != choice and each.startswith(choice) for each in choices)
            scores.append(self.logits(prompt + own)[len(prompt) - 1 : -1].log_softmax(-1)[range(len(own)), own].sum())
        return torch.stack(scores).softmax(0).tolist()
