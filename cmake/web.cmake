# Embeds web/ in rateio_api.
