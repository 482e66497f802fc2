/* --load of a model's folder, as Transformers saves it. */
#include "driving.h"
#include "safetensors.h"
#include "text.h"

SUITE(loading);

#define RUN "run llama --ranks 1 --batch 1 --seq 4 --steps 1"
#define SIZES " --layers 1 --hidden 8 --heads 2 --ffn 6 --vocab 12"
#define CONFIG                                                                                     \
    "{\"num_hidden_layers\": 1, \"hidden_size\": 8, \"num_attention_heads\": 2, "                  \
    "\"intermediate_size\": 6,\r\n"                                                                \
    "\"vocab_size\": 12, \"rope_scaling\": null, \"tie_word_embeddings\": false, "                 \
    "\"rms_norm_eps\": 1e-06, \"model_type\": \"mistral\", "                                       \
    "\"rope_parameters\": {\"rope_theta\": 500.0, \"rope_type\": \"default\"}}"

static void write_text(const char *path, const char *text)
{
    write_file(path, text, strlen(text));
}

/* Deals the tensors of `whole` out to model/a and model/b, and lists them in the index. */
static void write_shards(void)
{
    size_t size;
    const char *bytes = read_file("whole", &size);
    rsi_safetensors *whole =
        rsi_safetensors_parse("whole", bytes, (int64_t)size, &(rsi_problem){0});
    char index[4096] = "\xEF\xBB\xBF{\"metadata\": {}, \"weight_map\": {";
    for (int shard = 0; shard < 2; shard++) {
        rsi_stored tensors[32];
        int count = 0;
        for (int i = shard; rsi_safetensors_at(whole, i); i += 2) {
            memcpy(&tensors[count], rsi_safetensors_at(whole, i), sizeof *tensors);
            rsi_append(index, sizeof index, "%s\"%s\": \"%c\"", i ? ", " : "",
                       tensors[count++].name, 'a' + shard);
        }
        FILE *out = fopen(shard ? "model/b" : "model/a", "wb");
        cr_assert(out &&
                  rsi_safetensors_write_header(out, tensors, count, NULL, &(rsi_problem){0}));
        for (int i = 0; i < count; i++)
            fwrite(tensors[i].data, 1, (size_t)tensors[i].bytes, out);
        fclose(out);
    }
    rsi_append(index, sizeof index, "}}");
    write_text("model/model.safetensors.index.json", index);
    rsi_safetensors_free(whole);
}

static void write_model(void)
{
    ranksim_ok(RUN SIZES " --seed 5 --save whole");
    shell("mkdir model");
    write_text("model/config.json", CONFIG);
    write_shards();
}

Test(loading, a_folder_an_index_and_one_file_are_the_same_model)
{
    write_model();
    ranksim_ok(RUN SIZES " --norm-eps 1e-6 --rope-base 500 --load whole");
    ranksim_ok(RUN " --load model");
    ranksim_ok(RUN SIZES " --load model/model.safetensors.index.json");
    shell("mkdir one && cp whole one/model.safetensors && cp model/config.json one");
    ranksim_ok(RUN " --load one/");
    cr_assert_str_eq(sql("select count(distinct digest), count(*) from runs where id > 1"), "1|4");
    cr_assert_str_eq(of_last_run("json_extract(options, '$.hidden')"), "8");
    assert_contains(ranksim_ok("replay 3").out, "REPRODUCED");
}

Test(loading, what_is_wrong_with_a_folder_is_named)
{
    write_model();
    assert_refused(ranksim(RUN " --load model --heads 4"), 2,
                   "config.json has num_attention_heads 2, but --heads is 4");
    assert_refused(ranksim(RUN " --load model --save model/a"), 2, "--load reads it");
    assert_refused(ranksim(RUN " --load model --checkpoint model/config.json"), 2,
                   "--load reads it");
    const char *cases[][2] = {
        {"rm bad/b", "cannot read bad/b"},
        {"truncate -s -4 bad/b", "bad/b: tensor"},
        {"cp bad/a bad/b", "in b, which has no such tensor"},
        {"cp whole bad/b", "but so has a"},
        {"sed -i 's|\"b\"|\"../whole\"|' bad/*.index.json",
         "is not the name of a file beside the index"},
        {"truncate -s -2 bad/*.index.json", "index.json is not valid JSON"},
        {"rm bad/*.index.json", "nor a folder with model.safetensors"},
        {"sed -i s/default/llama3/ bad/config.json",
         "rope_type llama3, but the scenario can only do default"},
        {"sed -i s/mistral/granite/ bad/config.json",
         "model_type granite, but the scenario can only do llama|mistral|mixtral"},
        {"sed -i s/12/-12/ bad/config.json", "vocab_size -12, which --vocab cannot be"},
        {"echo >bad/config.json", "config.json is not valid JSON"},
    };
    for (int i = 0; i < RSI_COUNT(cases); i++) {
        cr_assert_eq(shell("rm -rf bad && cp -r model bad && %s", cases[i][0]).status, 0);
        assert_refused(ranksim(RUN " --load bad"), 2, cases[i][1]);
    }
}
