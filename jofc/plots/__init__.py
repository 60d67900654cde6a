"""Figures of results, in one style. Each function draws on ``ax``, or on a new figure."""

from jofc.plots.charts import convergence as convergence
from jofc.plots.charts import intervals as intervals
from jofc.plots.charts import means as means
from jofc.plots.charts import mixups as mixups
from jofc.plots.charts import roc as roc
from jofc.plots.charts import scree as scree
from jofc.plots.charts import shepard as shepard
from jofc.plots.charts import stress_per_point as stress_per_point
from jofc.plots.heatmap import draw_score_heatmap as draw_score_heatmap
from jofc.plots.html import slider as slider
from jofc.plots.html import table as table
from jofc.plots.maps import configuration as configuration
from jofc.plots.maps import joint as joint
from jofc.plots.style import COLOURS as COLOURS
from jofc.plots.style import GREY as GREY
from jofc.plots.style import MARKERS as MARKERS
from jofc.plots.style import panels as panels
from jofc.plots.style import style as style
from jofc.plots.tradeoff import draw_tradeoff as draw_tradeoff
