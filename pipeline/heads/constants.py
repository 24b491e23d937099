"""Every number of the served head that is set by hand, with its reason. All others are learned or searched.

The default weights were trained with those of the first two parts, so changing one means training them again.
"""

# The metric
PRIOR_IMAGES = 320  # The encoder's own metric counts as this many residuals, about as many as it has dimensions.
SHRINKAGE = (0.3, 0.8)  # Towards isotropic: with very many residuals, and with few. Few residuals span few directions.
CENTRING = 0.8  # All of it would put images that are unlike every class as far from them as from each other.
NEIGHBOUR_WEIGHT = 0.8  # An image differs more from a mean of three neighbours than from its class's: √(3/4).

# The cues. Each of the first five trades time for detail.
CANDIDATES = 8  # The likeliest classes of an image, which the network looks at.
MEMBERS = 50  # The images of a class that an image is compared with.
NEIGHBOURS = 12  # In an inbox's graph.
HOPS = 6  # How far labels and embeddings spread along that graph.
POLLED = 512  # The images of an inbox from which its crowd is measured.
DIMENSIONS = 16  # Eq. 8 sees vectors as if they had this many, whatever the encoder. The temperature scales it.
TWIN_DISTANCE = 0.15  # Squared, as a share of that between two images of a class. Recompressed copies are nearer.
USUAL_SPREAD = 0.5  # The share of all variance that lies within classes, for a class of one image.
USUAL_LOGIT = -4  # SigLIP's, between those of an image's own name and of another's. Cues of names are centred on it.
CORE = 4  # The surest images of an inbox that stand in for a class's examples.
USUAL_VARIANCE = 0.3  # Of a dimension of a joined embedding. Copies of one image must not set the parts' weights.

# The log-odds that the gate needs before the network for lopsided inboxes counts for half. Believing it wrongly hides a
# large new class, which costs more than the reverse. In training it is 0, so that each network has its own inboxes.
CAUTION = 1.0

# The share of a perfect fit to the taught images below which names are left out. The learned trust in them is then
# slight, but in a domain unlike all that it has met it can shift every score.
TELLING = 0.05

# A very large inbox
PART = 50_000  # The most images that are judged together. It takes about 2 GiB.
DELEGATES = 8  # Of a part's group. With fewer than NEIGHBOURS, each has to look beyond its own.

# Calibration
FALSE_ALARMS = 0.05  # The promise, unless the user sets another.
INBOX_FALSE_ALARMS = 0.08  # That of `discover`, whose false alarms mostly land in small groups at the end of the list.
INBOX_P_NOVEL = 0.4  # The least that `discover` calls new. A missed class costs more than a look at a known image.
FOLDS = 5  # With five images a class, each fold leaves out one of each. For an inbox, each judges all of it again.
AGREEMENT = 0.05  # The slope that is left of the log-odds of a known image, where they would favour "new".
OWN_THRESHOLD = 1  # A large class gets its own if its false alarms are so many standard deviations too many.
SAMPLE = (20, 6000)  # The least images a class, and the usual total, that are kept apart. The others count as a mean.

# What is shown to a reviewer
SHAKY = 0.1  # A small class is named for its false alarms, if the chance that any has so many is below this.
FENCE = 3  # Tukey's, in interquartile ranges. A threshold that lies so far out was set by an odd image.
COARSENESS = 2.5  # The log-odds that a merge gains when the user's coarseness grows by a factor of e.
LOOKALIKE = 0.15  # The p_novel from which known images that group together are worth a look.
SUSPECT_ODDS = 4  # How much likelier than its own another class must be, to doubt a label.
CONFUSED = 0.3  # The mean probability that two classes' images give to the other class. At 0.5 they are one.
SUGGESTED = 3  # The most names from a vocabulary that a group gets.
# How far the first one's logit must lie above its lower quartile on the inbox's other images. Its level would not do:
# any Latin name fits any pollen grain. Chosen on MiniImageNet and the validation classes of groceries and plankton.
SUGGESTED_LEAD = 8
SUGGESTED_WITHIN = 4  # How far the others' logits may lie below the first's.
UNRELATED_LOGIT = -12  # What is assumed of other images, where there are none.
