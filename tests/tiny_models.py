"""Tiny Hugging Face models with random weights and locally trained tokenizers, and a corpus for them."""

import random

import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

NAMES = ["Ada", "Grace", "Turing", "Noether", "Hopper"]
OTHERS = ["the", "a", "saw", "met", "near", "river", "yesterday", "unquestionably", "wrote", ".", ","]
POSITIONS = 18


def corpus(count, seed=0, longest=7):
    rng = random.Random(seed)
    sentences = [rng.choices(NAMES + OTHERS, k=rng.randint(1, longest)) for _ in range(count)]
    return sentences, [tag(words) for words in sentences]


def tag(words):
    is_name = [False] + [word in NAMES for word in words]
    return [("I-PER" if is_name[t] else "B-PER") if is_name[t + 1] else "O" for t in range(len(words))]


def _tokenizer(kind):
    text = [" ".join(words) for words in corpus(50)[0]]
    specials = ["[CLS]", "[PAD]", "[SEP]", "[UNK]"]
    backend = Tokenizer(models.BPE(unk_token="[UNK]"))
    if kind == "bert":
        backend.normalizer = normalizers.BertNormalizer(lowercase=False)
        backend.pre_tokenizer, size, alphabet = pre_tokenizers.BertPreTokenizer(), 55, []
    elif kind == "t5":
        backend.pre_tokenizer, size, alphabet = pre_tokenizers.Metaspace(), 55, []
    else:
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
        size, alphabet = 300, pre_tokenizers.ByteLevel.alphabet()
    options = {"special_tokens": specials, "initial_alphabet": alphabet, "show_progress": False}
    backend.train_from_iterator(text, trainers.BpeTrainer(vocab_size=size, **options))
    template = {"gpt2": "$A", "t5": "$A [SEP]"}.get(kind, "[CLS] $A [SEP]")
    backend.post_processor = processors.TemplateProcessing(template, None, [("[CLS]", 0), ("[SEP]", 2)])
    names = dict(zip(["cls_token", "pad_token", "sep_token", "unk_token"], specials, strict=True))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **names)


def save(kind, folder):
    """Write a "bert", "roberta", "gpt2" or "t5" folder, and return its path as a string."""
    tokenizer = _tokenizer(kind)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    if kind == "t5":
        sizes = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
    else:
        sizes |= {"max_position_embeddings": POSITIONS, "intermediate_size": 32, "initializer_range": 0.3}
    ids = {"pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(kind, vocab_size=len(tokenizer), **ids, **sizes)
    torch.manual_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)
