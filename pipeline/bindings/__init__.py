"""Everything between an Arrow batch and the engine.

Recipe -> bind(schema) -> BoundRecipe -> prepare(target) -> PreparedRecipe -> open() -> Scorer
(on the driver)                                             (sent to the actors)
"""

from .findings import Findings
from .recipe import BoundRecipe, Recipe
from .scored import Scored
from .scorer import PreparedRecipe, Scorer

__all__ = ["BoundRecipe", "Findings", "PreparedRecipe", "Recipe", "Scored", "Scorer"]
