#include "protocol/optimizer.h"

#include <float.h>
#include <string.h>

typedef enum { NOT_NEGATIVE, POSITIVE, BELOW_ONE, UP_TO_ONE } range;

static const struct {
    const char *name;
    size_t offset;
    range range;
} settings[] = {
#define SETTING(name, range)                                                                       \
    {                                                                                              \
#name, offsetof(gb_optimizer, name), range                                                 \
    }
    SETTING(lr, NOT_NEGATIVE),
    SETTING(l1, NOT_NEGATIVE),
    SETTING(l2, NOT_NEGATIVE),
    SETTING(momentum, UP_TO_ONE),
    SETTING(eps, POSITIVE),
    SETTING(lr_decay, NOT_NEGATIVE),
    SETTING(initial_accumulator_value, NOT_NEGATIVE),
    SETTING(alpha, UP_TO_ONE),
    SETTING(rho, UP_TO_ONE),
    SETTING(beta1, BELOW_ONE),
    SETTING(beta2, BELOW_ONE),
    SETTING(beta, NOT_NEGATIVE),
#undef SETTING
};

enum { SHARED_SETTINGS = 3, MAX_OWN_SETTINGS = 3 };

static const struct {
    const char *name;
    const char *own_settings[MAX_OWN_SETTINGS];
    gb_optimizer defaults;
    const char *states[GB_MAX_STATES]; /* a momentum adds one */
    bool rowwise;
} rules[] = {
    [GB_SGD] = {"sgd", {"momentum"}, {.lr = 1e-3}},
    [GB_ADAGRAD] = {"adagrad",
                    {"eps", "lr_decay", "initial_accumulator_value"},
                    {.lr = 0.01, .eps = 1e-10},
                    {"sum"}},
    [GB_ROWWISE_ADAGRAD] = {"rowwise_adagrad",
                            {"eps", "lr_decay", "initial_accumulator_value"},
                            {.lr = 0.01, .eps = 1e-10},
                            {"sum"},
                            .rowwise = true},
    [GB_RMSPROP] = {"rmsprop",
                    {"alpha", "eps", "momentum"},
                    {.lr = 0.01, .alpha = 0.99, .eps = 1e-8},
                    {"square_avg"}},
    [GB_ADADELTA] = {"adadelta",
                     {"rho", "eps"},
                     {.lr = 1, .rho = 0.9, .eps = 1e-6},
                     {"square_avg", "acc_delta"}},
    [GB_ADAM] = {"adam",
                 {"beta1", "beta2", "eps"},
                 {.lr = 1e-3, .beta1 = 0.9, .beta2 = 0.999, .eps = 1e-8},
                 {"exp_avg", "exp_avg_sq"}},
    [GB_FTRL] = {"ftrl", {"beta"}, {.lr = 0.1, .beta = 1}, {"z", "n"}},
};

gb_optimizer gb_optimizer_default(gb_optimizer_rule rule)
{
    gb_optimizer optimizer = rules[rule].defaults;
    optimizer.rule = rule;
    return optimizer;
}

const char *gb_optimizer_name(const gb_optimizer *optimizer)
{
    return rules[optimizer->rule].name;
}

static bool takes(const gb_optimizer *optimizer, size_t setting)
{
    const char *const *own = rules[optimizer->rule].own_settings;
    for (size_t i = 0; i < MAX_OWN_SETTINGS && own[i]; i++)
        if (strcmp(own[i], settings[setting].name) == 0)
            return true;
    return setting < SHARED_SETTINGS;
}

/* NULL if the value will do, also once it is rounded to float32. */
static const char *range_missed(range allowed, double value)
{
    switch (allowed) {
    case NOT_NEGATIVE:
        return value >= 0 && value <= FLT_MAX ? NULL : "a float32 of at least 0";
    case POSITIVE:
        return value >= FLT_MIN && value <= FLT_MAX ? NULL : "a float32 above 0";
    case BELOW_ONE:
        return value >= 0 && value < 1 ? NULL : "at least 0 and below 1";
    case UP_TO_ONE:
        break;
    }
    return value >= 0 && value <= 1 ? NULL : "from 0 to 1";
}

gb_status gb_optimizer_set(gb_optimizer *optimizer, const char *setting, double value,
                           gb_error *err)
{
    for (size_t i = 0; i < GB_COUNT(settings); i++) {
        if (strcmp(settings[i].name, setting) != 0 || !takes(optimizer, i))
            continue;
        const char *expected = range_missed(settings[i].range, value);
        if (expected)
            return gb_fail(err, GB_OUT_OF_RANGE, "'%s' must be %s, not %g", setting, expected,
                           value);
        memcpy((char *)optimizer + settings[i].offset, &value, sizeof value);
        return GB_OK;
    }
    return gb_fail(err, GB_INVALID_ARGUMENT, "the optimizer %s has no setting '%s'",
                   gb_optimizer_name(optimizer), setting);
}

static gb_status find_rule(const char *name, gb_optimizer *optimizer, gb_error *err)
{
    GB_AUTO(gb_free) char *known = NULL;
    for (size_t i = 0; i < GB_COUNT(rules); i++)
        if (strcmp(rules[i].name, name) == 0) {
            *optimizer = gb_optimizer_default((gb_optimizer_rule)i);
            return GB_OK;
        }
    for (size_t i = 0; i < GB_COUNT(rules); i++) {
        GB_AUTO(gb_free) char *before = known;
        known = gb_format("%s%s%s", i ? before : "", i ? ", " : "", rules[i].name);
    }
    return gb_fail(err, GB_INVALID_ARGUMENT, "there is no optimizer '%s'; there are %s", name,
                   known);
}

static gb_status read_setting(gb_node map, const char *field, const char *setting,
                              gb_optimizer *optimizer, gb_error *err)
{
    if (!gb_has(map, field))
        return GB_OK;
    gb_reader in = gb_read(map, err);
    const double value = gb_need_f64(&in, field);
    GB_TRY(in.status);
    return gb_optimizer_set(optimizer, setting, value, err);
}

gb_status gb_optimizer_read(gb_node map, gb_optimizer *optimizer, gb_error *err)
{
    gb_reader in = gb_read(map, err);
    const char *name = gb_opt_str(&in, "optimizer", rules[GB_SGD].name);
    GB_TRY(in.status);
    GB_TRY(find_rule(name, optimizer, err));
    for (size_t i = 0; i < GB_COUNT(settings); i++)
        GB_TRY(read_setting(map, settings[i].name, settings[i].name, optimizer, err));
    if (gb_has(map, "l2") && gb_has(map, "weight_decay"))
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "'l2' and 'weight_decay' are the same setting; give one of them");
    return read_setting(map, "weight_decay", "l2", optimizer, err);
}

void gb_optimizer_write(const gb_optimizer *optimizer, gb_node map)
{
    gb_put_str(map, "optimizer", gb_optimizer_name(optimizer));
    for (size_t i = 0; i < GB_COUNT(settings); i++) {
        double value;
        memcpy(&value, (const char *)optimizer + settings[i].offset, sizeof value);
        if (takes(optimizer, i))
            gb_put_f64(map, settings[i].name, value);
    }
}

gb_optimizer_states gb_optimizer_states_of(const gb_optimizer *optimizer, size_t dim)
{
    const char *const *names = rules[optimizer->rule].states;
    gb_optimizer_states states = {.width = rules[optimizer->rule].rowwise ? 1 : dim};
    for (; states.count < GB_MAX_STATES && names[states.count]; states.count++)
        states.names[states.count] = names[states.count];
    if (optimizer->momentum != 0 && states.count < GB_MAX_STATES)
        states.names[states.count++] = "momentum_buffer";
    return states;
}

size_t gb_optimizer_state_floats(const gb_optimizer *optimizer, size_t dim)
{
    const gb_optimizer_states states = gb_optimizer_states_of(optimizer, dim);
    return states.count * states.width;
}
