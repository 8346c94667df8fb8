/* The rules, for one value of a key. Included once for each float type, with `real` and NAME
 * defined. Each takes the value, its gradient and up to two states. */

/* The settings, with all that depends only on the step's number worked out. */
typedef struct {
    real rate, l1, l2, eps, momentum, beta;
    real keep1, take1, keep2, take2; /* of the running means of the gradient and its square */
} NAME(factors);

static NAME(factors) NAME(factors_of)(const gb_optimizer *o, uint64_t step)
{
    const double keep2 = o->rule == GB_RMSPROP ? o->alpha : o->rule == GB_ADAM ? o->beta2 : o->rho;
    return (NAME(factors)){
        .rate = (real)rate_at(o, step),
        .l1 = (real)o->l1,
        .l2 = (real)o->l2,
        .eps = (real)o->eps,
        .momentum = (real)o->momentum,
        .beta = (real)o->beta,
        .keep1 = (real)o->beta1,
        .take1 = (real)(1 - o->beta1),
        .keep2 = (real)keep2,
        .take2 = (real)(1 - keep2),
    };
}

#define RULE(name)                                                                                 \
    GB_INLINE void NAME(name)(const NAME(factors) k, bool penalised, real *w, real g,              \
                              UNUSED real *a, UNUSED real *b)

GB_INLINE real NAME(soft)(real x, real by)
{
    const real above = x - by, below = x + by;
    return (above < 0 ? 0 : above) + (below > 0 ? 0 : below);
}

#define DECAYED(g) (penalised ? (g) + k.l2 * *w : (g))
#define MOVE(by, step_size) (*w = penalised ? NAME(soft)(*w - (by), k.l1 * (step_size)) : *w - (by))

RULE(sgd)
{
    MOVE(k.rate * DECAYED(g), k.rate);
}

RULE(sgd_momentum)
{
    *a = k.momentum * *a + DECAYED(g);
    MOVE(k.rate * *a, k.rate);
}

RULE(adagrad)
{
    g = DECAYED(g);
    *a += g * g;
    const real step_size = k.rate / (sqrt(*a) + k.eps);
    MOVE(step_size * g, step_size);
}

/* The accumulator has this step's squares already. */
RULE(rowwise)
{
    const real step_size = k.rate / (sqrt(*a) + k.eps);
    MOVE(step_size * DECAYED(g), step_size);
}

static void NAME(accumulate)(real l2, real dim, const real *w, const real *g, real *sums,
                             size_t count)
{
    for (size_t i = 0; i < count; i++)
        sums[i] += (g[i] + l2 * w[i]) * (g[i] + l2 * w[i]) / dim;
}

RULE(rmsprop)
{
    g = DECAYED(g);
    *a = k.keep2 * *a + k.take2 * g * g;
    const real step_size = k.rate / (sqrt(*a) + k.eps);
    MOVE(step_size * g, step_size);
}

RULE(rmsprop_momentum)
{
    g = DECAYED(g);
    *a = k.keep2 * *a + k.take2 * g * g;
    const real scale = 1 / (sqrt(*a) + k.eps);
    *b = k.momentum * *b + scale * g;
    MOVE(k.rate * *b, k.rate * scale);
}

RULE(adadelta)
{
    g = DECAYED(g);
    *a = k.keep2 * *a + k.take2 * g * g;
    const real scale = sqrt((*b + k.eps) / (*a + k.eps));
    const real delta = scale * g;
    *b = k.keep2 * *b + k.take2 * delta * delta;
    MOVE(k.rate * delta, k.rate * scale);
}

RULE(adam)
{
    g = DECAYED(g);
    *a = k.keep1 * *a + k.take1 * g;
    *b = k.keep2 * *b + k.take2 * g * g;
    const real step_size = k.rate / (sqrt(*b) + k.eps);
    MOVE(step_size * *a, step_size);
}

/* The penalties are part of the formula. */
RULE(ftrl)
{
    (void)penalised;
    const real per_rate = 1 / k.rate, root_before = sqrt(*b);
    *b += g * g;
    const real root = sqrt(*b);
    *a += g - (root - root_before) * per_rate * *w;
    const real curvature = k.l2 + (k.beta + root) * per_rate;
    *w = curvature == 0 ? 0 : NAME(soft)(-*a, k.l1) / curvature;
}

#undef RULE
#undef DECAYED
#undef MOVE
#undef real
#undef NAME
